"""What rules need from the store."""

from typing import NamedTuple

from drmon_daemon.state.model import Job
from drmon_daemon.storage.committer import Committer


class Past(NamedTuple):
    pass


class History:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer

    async def of(self, job: Job, now: float) -> Past:
        return Past()
