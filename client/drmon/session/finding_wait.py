"""Polls the daemon until a job has a certain kind of finding, or has ended."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from drmon.api.connection import Api, UnavailableError
from drmon.api.findings import finding_kind, get_findings, no_findings
from drmon.session.waiting import Wait, WaitTimeoutError
from drmon_schemas.findings import Finding, Findings
from drmon_schemas.jobs import JobInfo

#: In seconds. Findings change only with samples, and many jobs may be asking at once.
MAX_DELAY = 5.0


class Outcome(NamedTuple):
    job: JobInfo
    findings: Findings
    #: The most important finding of a wanted kind. None if the job ended without one.
    match: Finding | None


class FindingWait:
    def __init__(
        self,
        api: Api,
        job_id: str | int,
        kinds: str | Iterable[str],
        timeout: float | None,
        appear_within: float,
    ) -> None:
        self._api = api
        self._kinds = set(map(finding_kind, [kinds] if isinstance(kinds, str) else kinds))
        if not self._kinds:
            raise ValueError("name at least one kind of finding")
        self._wait = Wait(
            api, job_id, timeout, appear_within, error_holds=False, max_delay=MAX_DELAY
        )

    def poll_once(self) -> Outcome | float:
        """Return the outcome if there is one, or else the seconds to sleep before the next poll."""
        try:
            result = self._wait.poll_once()
        except WaitTimeoutError:
            if (last := self._judge()) and last.match:
                return last
            raise
        if not isinstance(result, JobInfo):
            return outcome if (outcome := self._judge()) and outcome.match else result
        if self._wait.seen is None:
            return Outcome(result, no_findings(result), None)
        return self._judge() or MAX_DELAY

    def _judge(self) -> Outcome | None:
        """None if the job has no record yet, or the daemon does not answer just now."""
        if job := self._wait.seen:
            with contextlib.suppress(UnavailableError):
                found = get_findings(self._api, job)
                wanted = (each for each in found.findings if each.kind in self._kinds)
                return Outcome(job, found, next(wanted, None))
        return None
