"""Decoders and encoders for image and video files. They take and return plain values."""
