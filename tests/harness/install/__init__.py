"""Builds drmon's packages, and gives a root to install them into."""
