"""Sends an agent's messages to the daemon, and keeps records on disk until they are confirmed."""
