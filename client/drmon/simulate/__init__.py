"""`drmon simulate`: a simulated cluster whose agents use the real protocol."""
