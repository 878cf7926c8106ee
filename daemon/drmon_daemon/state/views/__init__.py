"""Turns the state into the public types that the API, the topics and the metrics show."""
