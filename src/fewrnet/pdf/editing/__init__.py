"""Removes elements and annotations from a document, and verifies the result."""
