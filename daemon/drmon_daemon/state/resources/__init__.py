"""Applies reports on machines and reservations."""
