"""Tracks the agents: who holds each name, what they have sent, and whether they are alive."""
