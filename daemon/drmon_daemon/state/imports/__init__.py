"""Adds jobs from the scheduler's books, and completes the known jobs that lack some of them."""
