"""Pure functions of one job's record: its totals, peaks, steps and efficiency."""
