"""One backend for each image format. Each replaces the pixel data and preserves the rest of its container."""
