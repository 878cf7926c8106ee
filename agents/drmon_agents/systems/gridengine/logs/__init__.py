"""What the agent learns from the reporting file, the accounting file and the JSV's file."""
