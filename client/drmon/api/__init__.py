"""A client for the daemon's HTTP API, used by the commands and the sessions."""
