"""The pieces of a job's report: its state, its attempts and its usage. No I/O."""
