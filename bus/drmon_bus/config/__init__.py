"""The settings, and how their values are read."""
