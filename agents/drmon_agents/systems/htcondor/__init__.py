"""HTCondor: both agents' halves."""
