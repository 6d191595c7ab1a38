"""Codecs that image files and PDF images share."""
