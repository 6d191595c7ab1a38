"""Training data, training, evaluation and export. This is the only package that imports torch."""
