"""Reads, analyzes and edits PDF documents. `fewrnet.pipeline.pdf` calls these modules in sequence."""
