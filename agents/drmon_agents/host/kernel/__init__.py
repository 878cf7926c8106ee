"""Reads of `/proc` and cgroups, and the system calls that Python lacks."""
