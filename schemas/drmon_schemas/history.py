"""The past: jobs as an import sends them, and ended jobs as flat records for export."""

from typing import Annotated

from msgspec import Meta, Raw

from drmon_schemas.base import Bytes, Count, Floors, Instant, Name, Positive, Record, Seconds, Slots
from drmon_schemas.consumption import Amount, ByteSeconds
from drmon_schemas.enums import JobState
from drmon_schemas.reports import Accounting, JobGone, TasksCancelled

#: The daemon refuses a batch with more jobs. Live reports wait while it applies one.
MAX_BATCH_JOBS = 500

#: The start and the end of a time.
Span = tuple[Instant, Instant]


class PastJob(Record):
    """What the scheduler's books hold of one job: some or all of its ended attempts.

    Each `Accounting` with an `end`, and each `JobGone`, carries its `job`. The records of an
    attempt's tasks or steps come before its end. `TasksCancelled` has `jobId` as its array's id.
    """

    job_id: Name
    #: Oldest first.
    records: Annotated[list[Accounting | JobGone | TasksCancelled], Meta(min_length=1)]


class HistoryBatch(Record, kw_only=True):
    """Past jobs for the daemon to add. Sending one twice, or in any order, is harmless."""

    #: Random. The receipt repeats it.
    request: Name
    #: Each is a `PastJob`. The daemon checks them one by one, so that a bad one blocks no other.
    jobs: list[Raw] = []
    #: Every job that ended in this time has been confirmed, or is in this batch.
    covered: Span | None = None


class HistoryReceipt(Record, kw_only=True, omit_defaults=True):
    """The daemon has committed the batch."""

    request: Name
    store_id: Name
    #: The batch's jobs: new ones, known ones that it added to, and known ones that it left alone.
    added: Count = 0
    completed: Count = 0
    known: Count = 0
    #: Why each of the others was dropped.
    invalid: list[str] = []
    #: In answer to a batch with no jobs: the times that the daemon wants filled in, newest first.
    wanted: list[Span] = []


class AttemptRecord(Record, kw_only=True):
    """One whole attempt, with the figures that the report adds up."""

    attempt: Positive
    queue_name: str | None
    start_time: Instant
    finish_time: Instant | None
    machines: list[Name]
    slots: Slots | None
    slot_time: Seconds | None
    cpu_time: Seconds | None
    gpu_time: Seconds | None
    memory_time: ByteSeconds | None
    billing_time: Amount | None
    planned_duration: Seconds | None
    planned_memory: Bytes | None
    peak_memory: Bytes | None
    floors: Floors = ()


class JobRecord(Record, kw_only=True):
    """An ended job, or task of an array. An array's own record is left out."""

    job_uid: Name
    job_id: Name
    job_name: str | None
    job_owner: str | None
    job_state: JobState
    job_sub_state: str | None
    exit_status: int | None
    queue_name: str | None
    account: str | None
    project: str | None
    qos: str | None
    reservation_id: str | None
    array_job_id: str | None
    array_task_id: Count | None
    submission_time: Instant | None
    #: From the submission to the first dispatch.
    wait_time: Seconds | None
    #: When the job ended or, if no record says so, when drmon saw that it had.
    finish_time: Instant
    #: Those that held an allocation, oldest first.
    attempts: list[AttemptRecord]


class HistoryPage(Record, kw_only=True):
    items: list[JobRecord]
    #: The `cursor` for the next page; null on the last page.
    next: str | None
    store_id: Name
    #: After the last page, the first page's value as `changedAfter` gives what has changed since.
    revision: Count
