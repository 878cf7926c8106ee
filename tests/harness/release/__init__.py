"""Records and replays the data of release 0.1.0, which is in tests/release/."""
