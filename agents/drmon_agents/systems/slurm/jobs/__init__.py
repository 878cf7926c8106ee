"""One job: its report, its request, and the state that the agent saves about it."""
