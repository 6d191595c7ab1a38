"""Batch processing: task planning, worker processes, Ray, and the journal that makes a run resumable."""
