"""The jobs in memory, with the indexes, timers and cache that follow from their records."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, ValuesView
from itertools import takewhile
from typing import Any

from drmon_daemon.state.bounds import total_slots
from drmon_daemon.state.figures.matching import Matching
from drmon_daemon.state.model import Job
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import LOCAL_PREFIX
from drmon_schemas.resources import SlotInfo

#: How long an ended job stays in memory and on its retained topic.
EVICT_AFTER = 600.0
#: How long an ended job keeps its metric series, so that its last values are scraped.
SERIES_EXPIRY = 180.0
#: How long usage is kept for a job that no agent has named.
UNNAMED_LIFE = 7 * 86400.0


class JobIndex:
    """Jobs by number. Change a job's state, report or slots only inside `updating`."""

    def __init__(self, end_grace: float) -> None:
        #: The last job number given out.
        self.last_number = 0
        #: Whether any job, in memory or in the store, is not a local one.
        self.has_batch_jobs = False
        self._end_grace = end_grace
        self._latest_seen = 0
        self._jobs: dict[int, Job] = {}
        self._by_id: dict[str, list[Job]] = {}
        self._slots_on: dict[str, dict[int, int | None]] = {}
        self._in_reservation: dict[str, dict[int, None]] = {}
        self._counts: Counter[tuple[str, str, JobState]] = Counter()
        self._account_counts: Counter[tuple[str, str, JobState]] = Counter()
        self._started: dict[int, Job] = {}
        self._open_arrays: dict[int, Job] = {}
        self._unsaved: dict[int, Job] = {}
        self._matchings: dict[int, Matching] = {}
        # Each timer maps job numbers to due times. Its delay is fixed, so the soonest comes first.
        self._give_up_at: dict[int, float] = {}
        self._series_expire_at: dict[int, float] = {}
        self._evict_at: dict[int, float] = {}
        self._forget_at: dict[int, float] = {}

    def __getitem__(self, number: int) -> Job:
        return self._jobs[number]

    def __contains__(self, number: int) -> bool:
        return number in self._jobs

    def __iter__(self) -> Iterator[int]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def get(self, number: int) -> Job | None:
        return self._jobs.get(number)

    def values(self) -> ValuesView[Job]:
        return self._jobs.values()

    def with_id(self, job_id: str) -> Sequence[Job]:
        """Oldest first. There are several only where an id has been reused."""
        return self._by_id.get(job_id, ())

    def slots_on(self, machine: str) -> Mapping[int, int | None]:
        """The slots that jobs hold on a machine, by job number."""
        return self._slots_on.get(machine, {})

    def on_machine(self, machine: str) -> list[Job]:
        """The jobs that hold slots on a machine."""
        return [self._jobs[number] for number in self._slots_on.get(machine, ())]

    def in_reservation(self, reservation_id: str) -> list[Job]:
        """The jobs that hold slots and name a reservation."""
        return [self._jobs[number] for number in self._in_reservation.get(reservation_id, ())]

    def counts(self) -> Mapping[tuple[str, str, JobState], int]:
        """Unfinished jobs by owner, queue and state. An array's remainder counts for each task."""
        return self._counts

    def account_counts(self) -> Mapping[tuple[str, str, JobState], int]:
        """The same by account, project and state."""
        return self._account_counts

    def started(self) -> list[Job]:
        """The jobs that have, or have had, attempts or usage; oldest first."""
        return [self._started[number] for number in sorted(self._started)]

    def open_arrays(self) -> list[Job]:
        """The records of arrays that have not ended, or that have changes to announce."""
        return list(self._open_arrays.values())

    def unsaved(self) -> Mapping[int, Job]:
        """A live view of the jobs that wait for a checkpoint, longest waiting first."""
        return self._unsaved

    def unnamed(self) -> Mapping[int, float]:
        """When each job that no agent has named is to be forgotten, soonest first."""
        return self._forget_at

    def matching(self, job: Job) -> Matching:
        """The job's task records by attempt. This is the state's only cache."""
        in_memory = self._jobs.get(job.number) is job
        if in_memory and (cached := self._matchings.get(job.number)) and cached.fits_records():
            return cached
        matching = Matching(job)
        scraped = job.ended_at is None or job.number in self._series_expire_at
        if in_memory and scraped and job.has_started:
            self._matchings[job.number] = matching
        return matching

    def create(self, job_id: str, now: float) -> Job:
        # If the clock steps back, a new job must still come after the earlier ones.
        job = Job(self.next_number(), job_id, now, first_seen=max(self._latest_seen, int(now)))
        self.add(job, now)
        return job

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def add(self, job: Job, now: float) -> None:
        """Bring a job into memory, new or from the store."""
        self._jobs[job.number] = job
        self._latest_seen = max(self._latest_seen, job.first_seen)
        self.has_batch_jobs |= not job.job_id.startswith(LOCAL_PREFIX)
        same_id = [*self.with_id(job.job_id), job]
        self._by_id[job.job_id] = sorted(same_id, key=lambda other: other.order)
        self._index(job, now)

    def remove(self, job: Job) -> None:
        self._unindex(job)
        self._matchings.pop(job.number, None)
        self._by_id[job.job_id] = [other for other in self._by_id[job.job_id] if other is not job]
        if not self._by_id[job.job_id]:
            del self._by_id[job.job_id]
        timers = self._give_up_at, self._series_expire_at, self._evict_at, self._forget_at
        for table in (self._jobs, self._started, self._open_arrays, self._unsaved, *timers):
            table.pop(job.number, None)

    @contextlib.contextmanager
    def updating(self, job: Job, now: float) -> Iterator[None]:
        """Take a job out of the indexes while the block changes it."""
        self._unindex(job)
        try:
            yield
        finally:
            self._index(job, now)

    def mark_unsaved(self, job: Job) -> None:
        """Queue a job for the next checkpoint. Use it for changes that the next sample repeats."""
        self._unsaved[job.number] = job
        if job.task_records:
            self._started[job.number] = job

    def mark_saved(self, job: Job) -> None:
        self._unsaved.pop(job.number, None)

    def reopen_array(self, record: Job) -> None:
        """Keep an array's record in memory until a change to its tasks has been announced."""
        self._open_arrays[record.number] = record
        self._evict_at.pop(record.number, None)

    def past_grace(self, now: float) -> list[Job]:
        """The jobs that left the scheduler's list, and whose end records are overdue."""
        return self._due(self._give_up_at, now)

    def extend_grace(self, job: Job, now: float) -> None:
        del self._give_up_at[job.number]
        self._give_up_at[job.number] = now + self._end_grace

    def unnamed_too_long(self, now: float) -> list[Job]:
        return self._due(self._forget_at, now)

    def evict_ended(self, now: float, uncommitted: Container[int]) -> None:
        for job in self._due(self._series_expire_at, now):
            del self._series_expire_at[job.number]
            self._matchings.pop(job.number, None)
        for job in self._due(self._evict_at, now):
            if job.number not in uncommitted:
                self.remove(job)

    def _due(self, timer: dict[int, float], now: float) -> list[Job]:
        due = takewhile(lambda entry: entry[1] <= now, timer.items())
        return [self._jobs[number] for number, _ in due]

    def _index(self, job: Job, now: float) -> None:
        self._matchings.pop(job.number, None)
        for machine, slots in slots_by_machine(job).items():
            self._slots_on.setdefault(machine, {})[job.number] = slots
        if reservation := _reservation_held(job):
            self._in_reservation.setdefault(reservation, {})[job.number] = None
        if job.has_started:
            self._started[job.number] = job
        self._count(job, 1)
        array = job.array
        is_open = array and (array.ended_at is None or array.revision != array.announced_revision)
        if is_open:
            self._open_arrays[job.number] = job
        else:
            self._open_arrays.pop(job.number, None)
        ended = job.ended_at is not None
        for timer, applies, delay in (
            (self._give_up_at, job.gone_at is not None and not ended, self._end_grace),
            (self._series_expire_at, ended, SERIES_EXPIRY),
            (self._evict_at, ended and not is_open, EVICT_AFTER),
            (self._forget_at, job.report is None, UNNAMED_LIFE),
        ):
            if applies:
                timer.setdefault(job.number, now + delay)
            else:
                timer.pop(job.number, None)

    def _unindex(self, job: Job) -> None:
        for machine in slots_by_machine(job):
            _discard(self._slots_on, machine, job)
        if reservation := _reservation_held(job):
            _discard(self._in_reservation, reservation, job)
        self._count(job, -1)

    def _count(self, job: Job, sign: int) -> None:
        if job.report is None or job.state is None or job.ended_at is not None:
            return
        held = job.report.held_task_count if job.state is JobState.QUEUED else 0
        for state, count in (job.state, job.report.task_count - held), (JobState.QUEUED_HELD, held):
            if count > 0:
                _add(self._counts, (*job.owner_and_queue, state), sign * count)
                _add(self._account_counts, (*job.account_and_project, state), sign * count)


def _add(counts: Counter[Any], key: object, count: int) -> None:
    counts[key] += count
    if not counts[key]:
        del counts[key]


def _discard(index: dict[str, dict[int, Any]], key: str, job: Job) -> None:
    del index[key][job.number]
    if not index[key]:
        del index[key]


def _reservation_held(job: Job) -> str | None:
    return job.report.reservation_id if job.holds_slots and job.report else None


def slots_by_machine(job: Job) -> dict[str, int | None]:
    """The slots that the job holds now, by machine."""
    if not (job.holds_slots and job.report):
        return {}
    slots = by_machine(job.attempts[-1].machines if job.attempts else job.report.allocated_machines)
    freed = job.state is JobState.SUSPENDED and job.report.suspension_frees_slots
    return dict.fromkeys(slots, 0) if freed else slots


def by_machine(shares: list[SlotInfo]) -> dict[str, int | None]:
    """Slots by machine. A machine is listed twice when its slots lie in two queues."""
    slots: dict[str, int | None] = {}
    for share in shares:
        name = share.machine_name
        slots[name] = total_slots((slots[name], share.slots)) if name in slots else share.slots
    return slots


def closed_at(job: Job) -> float | None:
    """When the job's record closed. An array's record stays open until its last task ends."""
    return job.array.ended_at if job.array else job.ended_at


def runs_under_array_id(job: Job) -> bool:
    """Whether the job is a task that runs under its array's own id, as Slurm's last task does."""
    report = job.report
    return bool(report and report.array_job_id == job.job_id and report.array_task_id is not None)


def topic_id(job: Job) -> str:
    """An array's id is the topic of the whole array, even where one task runs under that id."""
    if job.report and runs_under_array_id(job):
        return f"{job.job_id}_{job.report.array_task_id}"
    return job.job_id


def job_for_id(same_id: Iterable[Job]) -> Job | None:
    """The job that an id refers to: the newest, or the array if that job is one of its tasks."""
    named = {job.number: job for job in same_id if job.state or job.array}
    if not named:
        return None
    newest = max(named.values(), key=lambda job: job.order)
    return named.get(newest.in_array or 0, newest) if runs_under_array_id(newest) else newest
