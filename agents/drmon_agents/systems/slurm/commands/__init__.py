"""Runs the Slurm commands of a poll, and hands their output to the parsers."""
