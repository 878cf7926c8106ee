"""Parsers of HTCondor's output. They do no I/O."""
