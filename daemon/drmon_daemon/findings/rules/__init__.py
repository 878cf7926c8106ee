"""The rules. Each takes the evidence on one job, and yields what it finds."""
