"""Slurm: both agents' halves."""
