"""Helpers for tests of the daemon."""
