"""Judges jobs. `rules/` has a pure function for each kind of finding."""
