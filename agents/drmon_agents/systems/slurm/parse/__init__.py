"""Parsers of Slurm's output. They do no I/O."""
