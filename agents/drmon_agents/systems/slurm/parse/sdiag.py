"""The controller's request counters, from `sdiag`, and what they prove about a new job.

Slurm keeps no record of `scontrol update`, nor of a waiting task's cancellation, but it counts
such requests. If the count has not changed since a job's submission, the job is as submitted.
"""

import re
from typing import NamedTuple

_COUNT = re.compile(r"(?m)^\s+REQUEST_(\w+) +\( *\d+\) count:([0-9]{1,20}) +ave_time")
_KILLS = ("KILL_JOB", "KILL_JOBS", "CANCEL_JOB_STEP")


class Counters(NamedTuple):
    #: Requests to update a job, and to cancel one. None if unknown.
    updates: int | None = None
    kills: int | None = None
    #: The controller has nothing left to send to the accounting database.
    flushed: bool = False


class IdRange(NamedTuple):
    """The job ids that the controller gave out between two readings of its NEXT_JOB_ID."""

    start: int | None = None
    stop: int | None = None

    def includes(self, job_id: str) -> bool:
        start, stop = self
        if start is None or stop is None or not job_id.isdecimal():
            return False
        # Ids wrap at MaxJobId.
        number = int(job_id)
        return start <= number < stop if start <= stop else not stop <= number < start


class CounterHistory(NamedTuple):
    """The counters after each of the last three listings.

    The two `may_have_` methods hold only for a job that the last listing is the first to show.
    """

    first: Counters = Counters()
    second: Counters = Counters()
    last: Counters = Counters()
    #: The ids given out from the end of the second poll to the end of the last.
    new_ids: IdRange = IdRange()

    def may_have_altered(self, job_id: str) -> bool:
        return self.last.updates is None or self._before(job_id).updates != self.last.updates

    def may_have_cancelled(self, job_id: str) -> bool:
        return self.last.kills is None or self._before(job_id).kills != self.last.kills

    def _before(self, job_id: str) -> Counters:
        """The latest counters that are sure to be from before the job's submission."""
        return self.second if self.new_ids.includes(job_id) else self.first


def parse_counters(output: str) -> Counters:
    flushed = re.search(r"(?m)^DBD Agent queue size: *0$", output) is not None
    if "statistics by message type" not in output:
        return Counters(flushed=flushed)
    counts = {name: int(count) for name, count in _COUNT.findall(output)}
    return Counters(counts.get("UPDATE_JOB", 0), sum(counts.get(n, 0) for n in _KILLS), flushed)
