"""HTCondor. `poll` serves the scheduler agent, `node` the host agent, and `decode` the command."""
