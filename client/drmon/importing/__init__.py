"""`drmon import`: sends past jobs to the daemon."""
