"""Writes samples and the records of ended tasks into their jobs."""
