"""Accepts TCP connections, and finds out who is calling."""
