"""Finds Slurm's tasks on a compute node, for the host agent."""
