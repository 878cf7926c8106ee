"""The controller's counters, from `sdiag`.

Slurm keeps no record of `scontrol update`, nor of a waiting task's cancellation. It does count
such requests, though. If there was none since a job's submission, the job is as submitted.
"""

import re
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client

_COUNT = re.compile(r"(?m)^\s+REQUEST_(\w+) +\( *\d+\) count:([0-9]{1,20}) +ave_time")
_KILLS = ("KILL_JOB", "KILL_JOBS", "CANCEL_JOB_STEP")


class Counters(NamedTuple):
    """None is not known."""

    updates: int | None = None
    kills: int | None = None
    #: The database has been sent everything.
    flushed: bool = False


class IdRange(NamedTuple):
    """The controller's next job id at two times."""

    before: int | None = None
    after: int | None = None

    def gave_out(self, job_id: str) -> bool:
        first, stop = self
        if first is None or stop is None or not job_id.isdecimal():
            return False
        # Ids wrap at MaxJobId.
        number = int(job_id)
        return first <= number < stop if first <= stop else not stop <= number < first


class CounterHistory(NamedTuple):
    """The counters after each of the last three listings, and the ids given out since the second.

    It speaks of jobs that the last listing is the first to show.
    """

    first: Counters = Counters()
    second: Counters = Counters()
    last: Counters = Counters()
    ids: IdRange = IdRange()

    def then(self, counters: Counters, ids: IdRange) -> "CounterHistory":
        return CounterHistory(self.second, self.last, counters, ids)

    def may_have_altered(self, job_id: str) -> bool:
        return self.last.updates is None or self._before(job_id).updates != self.last.updates

    def may_have_cancelled(self, job_id: str) -> bool:
        return self.last.kills is None or self._before(job_id).kills != self.last.kills

    def _before(self, job_id: str) -> Counters:
        return self.second if self.ids.gave_out(job_id) else self.first


async def read_counters(client: Client) -> Counters:
    try:
        output = await client.ask("sdiag")
    except PollError:
        return Counters()
    flushed = re.search(r"(?m)^DBD Agent queue size: *0$", output) is not None
    if "statistics by message type" not in output:
        return Counters(flushed=flushed)
    counts = {name: int(count) for name, count in _COUNT.findall(output)}
    return Counters(counts.get("UPDATE_JOB", 0), sum(counts.get(n, 0) for n in _KILLS), flushed)
