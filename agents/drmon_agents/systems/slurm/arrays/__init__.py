"""Job arrays: one row for the waiting tasks, and the tasks that were cancelled unseen."""
