"""Finds the PDF objects that may be marks, and classifies them."""
