"""Parsers of Grid Engine's output. They do no I/O."""
