"""drmon's message types, topics and codec. Nothing here does I/O."""

__version__ = "0.2.0.dev0"
