"""Follows the batch system's tasks from their start to their end."""
