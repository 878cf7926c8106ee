"""A job's rows in the two tables, and whether a row that is already there is of the same job."""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

import msgspec

from drmon_schemas.enums import JobState
from drmon_schemas.history import JobRecord

#: Times are in microseconds, as Parquet has them.
Row = dict[str, Any]

_SECOND = 1_000_000
_SUMS = "slot_time", "cpu_time", "gpu_time", "memory_time", "billing_time"
#: The job's columns that each attempt repeats, so that most queries need no join.
REPEATED = (
    *("job_uid", "job_id", "job_name", "job_owner"),
    *("account", "project", "qos", "reservation_id"),
)
#: Two stores may date one job this far apart.
_TOLERANCE = 2 * _SECOND


class Key(NamedTuple):
    """The columns of `jobs` that say which job a row is of, and how much it knows."""

    store_id: str
    job_uid: str
    job_id: str
    array_job_id: str | None
    array_task_id: int | None
    job_owner: str | None
    job_state: str
    submission_time: int | None
    start_time: int | None
    finish_time: int
    attempts: int
    cpu_time: float | None
    peak_memory: int | None
    floors: list[str]
    checksum: int

    @classmethod
    def of(cls, row: Row) -> "Key":
        return cls(*(row[name] for name in cls._fields))

    @property
    def names(self) -> tuple[str, str]:
        return names_of(self.job_id, self.array_job_id, self.array_task_id)

    @property
    def begin(self) -> int:
        return min(
            filter(None, (self.submission_time, self.start_time, self.finish_time)), default=0
        )

    @property
    def detail(self) -> tuple[bool, int, int]:
        """Ranks two stores' rows for one job. An import lacks what the hosts measured."""
        figures = {"cpu_time": self.cpu_time, "peak_memory": self.peak_memory}
        known = [name for name, figure in figures.items() if figure is not None]
        exact = [name for name in known if name not in self.floors]
        return self.job_state != JobState.UNDETERMINED, self.attempts, len(known) + len(exact)

    def coincides_with(self, other: "Key") -> bool:
        """For two rows that share a name. A scheduler gives an id to only one job at a time."""
        if None not in (self.job_owner, other.job_owner) and self.job_owner != other.job_owner:
            return False
        overlap = min(self.finish_time, other.finish_time) - max(self.begin, other.begin)
        ends = (self.begin, other.begin), (self.finish_time, other.finish_time)
        return overlap > _TOLERANCE or any(abs(a - b) <= _TOLERANCE for a, b in ends)

    def distance_to(self, other: "Key") -> int:
        return abs(self.begin - other.begin) + abs(self.finish_time - other.finish_time)


def names_of(job_id: str, array_job_id: str | None, array_task_id: int | None) -> tuple[str, str]:
    """A job's id, and its name as an array's task or else its id again.

    Some of Slurm's saved files give only the second, so either may be all that two rows share.
    """
    is_task = array_job_id is not None and array_task_id is not None
    return job_id, f"{array_job_id}_{array_task_id}" if is_task else job_id


def day_of(seconds: float) -> date:
    return date(1970, 1, 1) + timedelta(microseconds=round(seconds * _SECOND))


def job_row(job: JobRecord, cluster: str, store_id: str) -> Row:
    attempts = job.attempts
    row = msgspec.structs.asdict(job)
    floors = {_column(name) for attempt in attempts for name in attempt.floors}
    for name in (*_SUMS, "peak_memory"):
        known = [figure for each in attempts if (figure := getattr(each, name)) is not None]
        row[name] = (sum(known) if name in _SUMS else max(known)) if known else None
        if 0 < len(known) < len(attempts):
            floors.add(name)
    digest = hashlib.blake2b(msgspec.msgpack.encode(job), digest_size=8).digest()
    row.update(
        cluster=cluster,
        store_id=store_id,
        job_state=job.job_state.value,
        submission_time=_microseconds(job.submission_time),
        start_time=_microseconds(attempts[0].start_time) if attempts else None,
        finish_time=_microseconds(job.finish_time),
        attempts=len(attempts),
        slots=attempts[-1].slots if attempts else None,
        floors=sorted(floors),
        checksum=int.from_bytes(digest, signed=True),
    )
    return row


def attempt_rows(jobs: Iterable[JobRecord], cluster: str) -> Iterator[Row]:
    for job in jobs:
        repeated = {name: getattr(job, name) for name in REPEATED}
        for attempt in job.attempts:
            row = msgspec.structs.asdict(attempt)
            row.update(
                repeated,
                cluster=cluster,
                start_time=_microseconds(attempt.start_time),
                finish_time=_microseconds(attempt.finish_time),
                floors=[_column(name) for name in attempt.floors],
            )
            yield row


def _microseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * _SECOND)


@functools.cache
def _column(field: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", field).lower()
