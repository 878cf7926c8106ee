"""Starts the labs that the scripts in tests/labs/ make, and writes jobs for them."""
