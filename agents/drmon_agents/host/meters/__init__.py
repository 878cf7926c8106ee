"""Turns a task's cgroup and processes into its usage."""
