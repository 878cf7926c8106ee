"""Decides, look by look, whether a job or a whole array has come to rest."""

import re
import time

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

#: How long a job that was just submitted may take to show, in seconds.
APPEAR_WITHIN = 120.0
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
#: Even the last look before a timeout gives the daemon this long to answer.
LEAST_PATIENCE = 2.0


class WaitTimeoutError(FatalError, TimeoutError):
    pass


class Wait:
    def __init__(
        self,
        api: Api,
        job_id: str | int,
        timeout: float | None,
        appear_within: float,
        error_holds: bool,
    ) -> None:
        self._api, self._job_id = api, checked_id(job_id)
        self._timeout, self._appear_within, self._error_holds = timeout, appear_within, error_holds
        self._began = self._unheard_since = time.monotonic()
        self._pause = FIRST_PAUSE
        self._reached = self._unreported = False
        self._reuse: ReuseCheck | None = None

    def run(self) -> JobInfo:
        """Block until the job has finished."""
        while not isinstance(result := self.look(), JobInfo):
            time.sleep(result)
        return result

    def look(self) -> JobInfo | float:
        """The job once it is at rest; until then, seconds to pause."""
        self._api = self._api.with_timeout(min(max(self._left(), LEAST_PATIENCE), TIMEOUT))
        checking = False
        try:
            if found := self._at_rest():
                return self._first_undone(found, found.array) if found.array else found
            self._reached = True
            checking = self._reuse is not None and self._reuse.under_way
        except UnavailableError:
            if not self._reached:
                raise
            self._unheard_since = time.monotonic()
        # A job that has ended is in time, however soon the next poll confirms it.
        if (left := LONGEST_PAUSE / 4 if checking else self._left()) <= 0:
            what = "been reported" if self._unreported else "ended"
            what = "been confirmed as ended" if self._reuse and not self._unreported else what
            raise WaitTimeoutError(f"job {self._job_id} has not {what} after {self._timeout:g} s")
        self._pause = min(self._pause * 1.3, LONGEST_PAUSE)
        return min(self._pause, left)

    def _left(self) -> float:
        if self._timeout is None:
            return float("inf")
        return self._began + self._timeout - time.monotonic()

    def _at_rest(self) -> JobInfo | None:
        job = self._find()
        if job and not self._reached and may_be_reused(job) and (job.stale or _has_ended(job)):
            self._reuse = ReuseCheck(job, self._appear_within)
        if self._reuse and not (job and job.job_uid == self._reuse.job.job_uid):
            self._reuse = None
        if job is None or not self._rests(job):
            if self._reuse:
                self._reuse.under_way = False
            return None
        if self._reuse is None:
            return job
        if not self._reuse.passed(self._api):
            return None
        self._reuse, self._reached = None, True
        return self._at_rest()

    def _find(self) -> JobInfo | None:
        self._unreported = False
        job = find_job(self._api, self._job_id)
        if job is None or _has_ended(job):
            job = unstarted_task(self._api, self._job_id, job) or job
        self._unreported = job is None
        if job or self._api.is_cut_off():
            self._unheard_since = time.monotonic()
        elif time.monotonic() - self._unheard_since >= self._appear_within:
            hint = id_hint(self._api, self._job_id)
            raise UnknownJobError(f"no job with the id {self._job_id} has been reported{hint}")
        return job

    def _rests(self, job: JobInfo) -> bool:
        if _has_ended(job) or not self._error_holds:
            return _has_ended(job)
        if (array := job.array) is None:
            return job.job_sub_state == SubState.ERROR
        over = sum(array.counts.get(state, 0) for state in (*TERMINATED, JobState.UNDETERMINED))
        return 0 < array.error_count == sum(array.counts.values()) - over

    def _first_undone(self, record: JobInfo, array: ArrayInfo) -> JobInfo:
        """The array's first task that failed, else that is undetermined, else its own record."""
        for text in (array.failed_task_ids, array.undetermined_task_ids):
            for numbers in task_ranges((text or "").partition(",")[0]):
                task = find_job(self._api, f"{record.job_id}_{numbers[0]}")
                undone = task and task.job_state is not JobState.DONE and _has_ended(task)
                if task and undone and not is_of_earlier_array(task, record):
                    return replace(task, array=array)
        stuck = SubState.ERROR if not array.ended else record.job_sub_state
        return replace(record, job_state=array.state, job_sub_state=stuck)


def _has_ended(job: JobInfo) -> bool:
    if job.array:
        return job.array.ended
    # A scheduler's own UNDETERMINED may pass.
    return job.job_state in TERMINATED or job.job_sub_state == SubState.NO_END_RECORD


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
