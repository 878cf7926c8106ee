"""Requests to the daemon's HTTP API, for the commands and the sessions."""
