"""Local jobs: the host agent's side of `drmon run`."""
