"""Turns a task's cgroup and processes into its usage, and adds what only its job shows."""
