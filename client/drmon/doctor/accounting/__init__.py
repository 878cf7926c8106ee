"""`drmon doctor accounting`: compares the daemon's history with the scheduler's own records."""
