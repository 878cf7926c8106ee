"""The process table, and which processes belong to a task."""
