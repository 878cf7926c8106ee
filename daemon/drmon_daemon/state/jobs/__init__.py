"""Applies reports on jobs, and produces their events."""
