"""`drmon decode` for the saved output of condor_q, condor_history and condor_status."""
