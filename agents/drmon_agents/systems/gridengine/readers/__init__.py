"""The parts of a poll that run commands of their own, and keep the answers between polls."""
