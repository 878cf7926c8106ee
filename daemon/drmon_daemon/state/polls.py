"""Up to when the state has all that a scheduler agent's polls saw."""

from typing import NamedTuple

from drmon_daemon.state.model import Cursor
from drmon_schemas.delivery import Status


class Poll(NamedTuple):
    """An agent's last good poll. Its status can arrive before its records."""

    began: float
    stream: Cursor
    last_record: int
    #: When the latest earlier poll began whose records had all been applied.
    settled: float | None

    @property
    def current_as_of(self) -> float | None:
        return self.began if self.stream.through >= self.last_record else self.settled


def next_poll(last: Poll | None, cursor: Cursor, status: Status, now: float) -> Poll:
    began = now - (status.poll_duration or 0.0)
    last_record = cursor.through + (status.backlog or 0)
    return Poll(began, cursor, last_record, last.current_as_of if last else None)
