"""Takes agents' messages from the broker into the state."""
