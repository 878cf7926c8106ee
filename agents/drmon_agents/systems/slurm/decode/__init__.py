"""`drmon decode slurm`: saved `scontrol show` output as the records an agent would send."""
