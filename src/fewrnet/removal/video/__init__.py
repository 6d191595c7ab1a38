"""Tracks marks through a video and removes them from its frames. It takes and returns arrays."""
