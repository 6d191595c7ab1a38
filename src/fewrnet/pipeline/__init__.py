"""Runs detection and removal on a file. The pipeline calls the formats and the removal, and neither calls back.

`file` is the entry point. `image`, `pdf` and `video` each hold the sequence for one kind of input, and `page` holds
the steps that they share.
"""
