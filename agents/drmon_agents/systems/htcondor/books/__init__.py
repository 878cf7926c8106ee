"""Ended jobs for an import, from the schedds or from a saved history."""
