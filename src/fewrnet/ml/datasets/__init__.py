"""Sample sources, batches, and datasets on disk."""
