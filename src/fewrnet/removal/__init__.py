"""Detect marks in an image and restore the content under them. Inputs and outputs are arrays."""
