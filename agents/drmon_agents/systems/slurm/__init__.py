"""Slurm: the poll for the scheduler agent, the node survey for the host agent, and decode."""
