"""Judges the running jobs in turn, so that a finding is announced when it appears or clears."""

import asyncio
import logging
import time
from collections.abc import Callable

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import History
from drmon_daemon.state import announced
from drmon_daemon.state.model import Job
from drmon_daemon.storage.committer import Committer

log = logging.getLogger(__name__)

#: Each of the two queues gets `SLICE` seconds of CPU time in every `ROUND`. So reviews take a
#: bounded part of a core, and a larger cluster has each job reviewed less often.
ROUND, SLICE = 0.5, 0.01
#: The least seconds between the starts of two passes over all jobs.
PASS = 2.0


class Reviewer:
    def __init__(self, committer: Committer, history: History) -> None:
        self._committer, self._history = committer, history
        self._cluster = committer.cluster
        self._rest_of_pass: dict[int, None] = {}
        #: Jobs that lacked an announced kind at their last review, with their `update_time` then.
        self._clearing: dict[int, float] = {}
        self._faulted = False

    async def run(self, active: Callable[[], bool], is_behind: Callable[[], bool]) -> None:
        """While the intake `is_behind`, only the jobs at risk are reviewed."""
        next_pass = 0.0
        while True:
            await asyncio.sleep(ROUND)
            if not active():
                continue
            jobs = self._cluster.jobs
            if not self._rest_of_pass and time.monotonic() >= next_pass:
                next_pass = time.monotonic() + PASS
                followed = filter(announced.is_followed, jobs.started() + jobs.open_arrays())
                self._rest_of_pass = dict.fromkeys(job.number for job in followed)
                self._clearing = {n: time for n, time in self._clearing.items() if n in jobs}
            await self._review_some(self._cluster.at_risk)
            if not is_behind():
                await self._review_some(self._rest_of_pass)
            if self._cluster.changes.findings:
                await self._committer.commit()

    async def _review_some(self, queue: dict[int, None]) -> None:
        deadline = time.thread_time() + SLICE
        while queue and time.thread_time() < deadline:
            del queue[number := next(iter(queue))]
            if job := self._cluster.jobs.get(number):
                try:
                    await self.review(job, time.time())
                except (ArithmeticError, LookupError, TypeError, ValueError):
                    # One job's odd figures must not stop the daemon, again at each restart.
                    if not self._faulted:
                        log.exception("job %s could not be judged", job.job_id)
                    self._faulted = True

    async def review(self, job: Job, now: float) -> None:
        past = await self._history.of(job, now)
        # Anyone who may read the owner's topics reads this, so it names no other user's job.
        evidence = Evidence(self._cluster, job, now, past, lambda other: other.owner == job.owner)
        if not announced.is_followed(job) or evidence.is_stale or evidence.is_ending:
            return
        found = judge(evidence)
        before = set(job.announced.kinds if job.announced else ())
        # A figure at its threshold must not send an event with every sample.
        clears = {finding.kind for finding in found.findings} < before
        if clears and self._clearing.setdefault(job.number, job.update_time) == job.update_time:
            return
        self._clearing.pop(job.number, None)
        # Records may have come while the past was read.
        announced.announce(self._cluster, job, found, max(now, self._cluster.clock))
