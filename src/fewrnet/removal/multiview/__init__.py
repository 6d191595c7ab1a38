"""Estimate a mark once from many pages or frames, and remove it from each by inverting its blend."""
