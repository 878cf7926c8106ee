"""Helpers for the tests of client/drmon."""
