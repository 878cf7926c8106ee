"""The limits that Slurm plans a job with, where they came from, and how a script sets them."""
