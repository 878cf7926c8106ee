"""Gets an agent's messages to the daemon, and keeps them on disk until it has them."""
