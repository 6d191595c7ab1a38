"""Evaluation of models on a dataset."""
