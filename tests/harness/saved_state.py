"""An outbox's saved state, without the outbox."""

from drmon_agents.delivery.saved_state import SavedState


class Disk:
    """Stands in for the outbox's file: only committed changes survive `restart`."""

    def __init__(self):
        self.stored = {}
        self.restart()

    def restart(self):
        self.saved = SavedState(self.stored)
        return self.saved

    def commit(self):
        """Returns the changes."""
        changes = self.saved.take_changes()
        self.stored = {k: v for k, v in (self.stored | changes).items() if v is not None}
        return changes
