"""Ended jobs for an import: from the database, the jobcomp file, or a saved output of sacct."""
