"""Finds HTCondor's tasks on a compute node, for the host agent."""
