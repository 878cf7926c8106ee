"""The machine's facts and its GPUs."""
