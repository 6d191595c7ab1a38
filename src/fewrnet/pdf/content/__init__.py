"""Parses content streams into the list of elements that a page paints."""
