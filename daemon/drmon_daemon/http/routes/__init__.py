"""The handlers of all routes, by subject."""
