"""Keeps the state in SQLite."""
