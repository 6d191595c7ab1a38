"""Synthetic training scenes, generated from a seed and openly licensed assets."""
