"""How many single-slot jobs each host can run at once, and which rule decides that."""
