"""`drmon decode gridengine`: one saved output as the records that an agent would send."""
