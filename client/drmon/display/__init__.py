"""Formats records as text for people. Only `terminal` does I/O."""
