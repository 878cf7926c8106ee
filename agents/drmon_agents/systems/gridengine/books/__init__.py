"""Ended jobs for an import, from accounting files."""
