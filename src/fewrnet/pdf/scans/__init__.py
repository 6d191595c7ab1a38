"""Decodes the images of a scanned page as one raster, and writes restored pixels back to them."""
