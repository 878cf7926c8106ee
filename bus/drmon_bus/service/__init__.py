"""What each long-running service needs: logging, signals and a watchdog."""
