"""Tells whether a job that had ended before a wait began still has its id."""

import re
import time

from drmon.api.connection import Api
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus
from drmon_schemas.jobs import JobInfo

#: A scheduler that has lost its state starts again with ids up to this one. Any other id comes
#: back only when the numbers have wrapped, which takes longer than this many seconds.
FIRST_IDS, SHORTEST_WRAP = 1000, 86400.0


def may_be_reused(job: JobInfo) -> bool:
    if not (number := re.match(r"[0-9]+", job.job_id)):
        return False
    age = time.time() - (job.finish_time or job.update_time or 0)
    return int(number[0]) <= FIRST_IDS or age >= SHORTEST_WRAP


class ReuseCheck:
    """A new job of the id shows with the first poll that begins after its submission."""

    def __init__(self, job: JobInfo, appear_within: float) -> None:
        self.job = job
        #: The scheduler is being polled, so the answer is on its way.
        self.under_way = False
        self._appear_within = appear_within
        self._began: float | None = None

    def passed(self, api: Api) -> bool:
        """Whether a look that is taken from now on can be believed."""
        status = api.get("status", DaemonStatus)
        self._began = began = self._began or status.time
        behind = [
            feed
            for feed in status.schedulers
            if (feed.current_as_of or 0) < began and (feed.interval or 0) < self._appear_within
        ]
        self.under_way = not any(feed.stale for feed in behind)
        if behind and status.time - began >= self._appear_within:
            raise FatalError(
                f"job {self.job.job_id} has ended, but the id may have passed to a new job: "
                "the scheduler is not being heard; --appear-within 0 takes the ended one"
            )
        return not behind
