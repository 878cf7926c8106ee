"""Helpers for the tests that run all of drmon's services together."""
