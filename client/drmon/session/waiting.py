"""Polls the daemon until a job or a whole array has finished."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from drmon.api.connection import TIMEOUT, Api, UnavailableError
from drmon.api.lookup import (
    UnknownJobError,
    checked_id,
    find_job,
    id_hint,
    is_of_earlier_array,
    unstarted_task,
)
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.jobs import JobInfo
from drmon_schemas.task_ids import task_ranges

T = TypeVar("T")

#: Seconds that a newly submitted job may take to reach the daemon.
APPEAR_WITHIN = 120.0
FIRST_DELAY, MAX_DELAY = 0.1, 2.0
#: Even the last poll before a timeout gives the daemon this long to answer.
MIN_REQUEST_TIMEOUT = 2.0
#: A scheduler that has lost its state starts again from low ids, up to MAX_RESTART_ID. A higher id
#: is reused only when the counter wraps, which takes at least SHORTEST_WRAP seconds.
MAX_RESTART_ID, SHORTEST_WRAP = 1000, 86400.0


class WaitTimeoutError(FatalError, TimeoutError):
    pass


def poll(once: Callable[[], T | float]) -> T:
    """Call `once` until it gives a result, and not the seconds to sleep before the next call."""
    while isinstance(result := once(), float):
        time.sleep(result)
    return result


class Wait:
    """One wait for one job. With `error_holds`, a job held for an error counts as finished."""

    def __init__(
        self,
        api: Api,
        job_id: str | int,
        timeout: float | None,
        appear_within: float,
        error_holds: bool,
        max_delay: float = MAX_DELAY,
    ) -> None:
        #: The job's record at the last poll, if it has one that is known to be the job meant.
        self.seen: JobInfo | None = None
        self._api, self._job_id = api, checked_id(job_id)
        self._timeout, self._appear_within, self._error_holds = timeout, appear_within, error_holds
        self._began = self._missing_since = time.monotonic()
        self._delay, self._max_delay = FIRST_DELAY, max_delay
        self._has_polled = self._unreported = False
        self._reuse: ReuseCheck | None = None

    def run(self) -> JobInfo:
        return poll(self.poll_once)

    def poll_once(self) -> JobInfo | float:
        """Return the job if it has finished, or else the seconds to sleep before the next poll."""
        timeout = min(max(self._time_left(), MIN_REQUEST_TIMEOUT), TIMEOUT)
        self._api = self._api.with_timeout(timeout)
        checking, self.seen = False, None
        try:
            if found := self._finished_job():
                return self._array_result(found, found.array) if found.array else found
            self._has_polled = True
            checking = self._reuse is not None and self._reuse.poll_expected
        except UnavailableError:
            if not self._has_polled:
                raise
            self._missing_since = time.monotonic()
        # A job that has already ended does not time out while its reuse check awaits the
        # scheduler's next poll.
        if (left := MAX_DELAY / 4 if checking else self._time_left()) <= 0:
            what = "been reported" if self._unreported else "ended"
            what = "been confirmed as ended" if self._reuse and not self._unreported else what
            raise WaitTimeoutError(f"job {self._job_id} has not {what} after {self._timeout:g} s")
        self._delay = min(self._delay * 1.3, self._max_delay)
        return min(self._delay, left)

    def _time_left(self) -> float:
        if self._timeout is None:
            return float("inf")
        return self._began + self._timeout - time.monotonic()

    def _finished_job(self) -> JobInfo | None:
        job = self._find()
        if job and not self._has_polled and may_be_reused(job) and (job.stale or _has_ended(job)):
            self._reuse = ReuseCheck(job, self._appear_within)
        if self._reuse and not (job and job.job_uid == self._reuse.job.job_uid):
            self._reuse = None
        if self._reuse and job and (job.stale or _has_ended(job)):
            self.seen = None
        if job is None or not self._is_finished(job):
            if self._reuse:
                self._reuse.poll_expected = False
            return None
        if self._reuse is None:
            return job
        if not self._reuse.passed(self._api):
            return None
        self._reuse, self._has_polled = None, True
        return self._finished_job()

    def _find(self) -> JobInfo | None:
        self._unreported = False
        job = own = find_job(self._api, self._job_id)
        if job is None or _has_ended(job):
            job = unstarted_task(self._api, self._job_id, job) or job
        self.seen = own if job is own else None
        self._unreported = job is None
        if job or self._api.is_cut_off_from_broker():
            self._missing_since = time.monotonic()
        elif time.monotonic() - self._missing_since >= self._appear_within:
            hint = id_hint(self._api, self._job_id)
            raise UnknownJobError(f"no job with the id {self._job_id} has been reported{hint}")
        return job

    def _is_finished(self, job: JobInfo) -> bool:
        if _has_ended(job) or not self._error_holds:
            return _has_ended(job)
        if (array := job.array) is None:
            return job.job_sub_state == SubState.ERROR
        ended = sum(array.counts.get(state, 0) for state in (*TERMINATED, JobState.UNDETERMINED))
        return 0 < array.error_count == sum(array.counts.values()) - ended

    def _array_result(self, record: JobInfo, array: ArrayInfo) -> JobInfo:
        """The array's first failed task, else its first undetermined one, else its own record."""
        for text in (array.failed_task_ids, array.undetermined_task_ids):
            for numbers in task_ranges((text or "").partition(",")[0]):
                task = find_job(self._api, f"{record.job_id}_{numbers[0]}")
                unsuccessful = task and task.job_state is not JobState.DONE and _has_ended(task)
                if task and unsuccessful and not is_of_earlier_array(task, record):
                    return replace(task, array=array)
        sub_state = SubState.ERROR if not array.ended else record.job_sub_state
        return replace(record, job_state=array.state, job_sub_state=sub_state)


def _has_ended(job: JobInfo) -> bool:
    if job.array:
        return job.array.ended
    # UNDETERMINED is final only with NO_END_RECORD. When a scheduler reports that state itself, the
    # job may recover.
    return job.job_state in TERMINATED or job.job_sub_state == SubState.NO_END_RECORD


def may_be_reused(job: JobInfo) -> bool:
    """Whether a newly submitted job could have been given this job's id."""
    if not (number := re.match(r"[0-9]+", job.job_id)):
        return False
    age = time.time() - (job.finish_time or job.update_time or 0)
    return int(number[0]) <= MAX_RESTART_ID or age >= SHORTEST_WRAP


class ReuseCheck:
    """Checks that a job which ended before the wait began is the job that the caller means.

    A new job with the same id shows up in the first poll of the scheduler that begins after its
    submission, so the check passes once such a poll has been reported.
    """

    def __init__(self, job: JobInfo, appear_within: float) -> None:
        self.job = job
        #: The scheduler agent is working, so the poll that decides the check will come.
        self.poll_expected = False
        self._appear_within = appear_within
        self._began: float | None = None

    def passed(self, api: Api) -> bool:
        """Whether the daemon now has every job that was submitted before the check began."""
        status = api.get("status", DaemonStatus)
        self._began = began = self._began or status.time
        behind = [
            scheduler
            for scheduler in status.schedulers
            if (scheduler.current_as_of or 0) < began
            and (scheduler.interval or 0) < self._appear_within
        ]
        self.poll_expected = not any(scheduler.stale for scheduler in behind)
        if behind and status.time - began >= self._appear_within:
            raise FatalError(
                f"job {self.job.job_id} has ended, but the id may have passed to a new job: "
                "the scheduler is not being heard; --appear-within 0 takes the ended one"
            )
        return not behind
