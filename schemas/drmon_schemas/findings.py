"""What the daemon has to say about a job: why it failed, why it is slow, and what is at risk."""

from enum import auto

from drmon_schemas.base import Count, Instant, Name, Record, TaskIds
from drmon_schemas.enums import NameEnum


class FindingKind(NameEnum):
    """Values of `Finding.kind`, the most important first. Readers must accept others."""

    TASKS_FAILED = auto()
    BAD_HOST = auto()
    NODE_FAILURE = auto()
    OUT_OF_MEMORY = auto()
    TIME_LIMIT = auto()
    CANCELLED = auto()
    PREEMPTED = auto()
    START_FAILED = auto()
    OTHER_LIMIT = auto()
    SIGNALLED = auto()
    STEP_FAILED = auto()
    NONZERO_EXIT = auto()

    MEMORY_RISING = auto()
    RANK_STOPPED = auto()
    STALLED = auto()

    SWAPPING = auto()
    THROTTLED = auto()
    NOISY_NEIGHBOUR = auto()
    TOO_MANY_THREADS = auto()
    IO_WAIT = auto()
    ONE_HOST = auto()
    IDLE_GPUS = auto()
    ONE_THREAD = auto()
    IDLE_CPUS = auto()
    SLOWER_THAN_USUAL = auto()
    UNUSED_MEMORY = auto()
    UNUSED_TIME = auto()


class Severity(NameEnum):
    #: The job, or a part of it, has failed.
    FAILURE = auto()
    #: The job is likely to be lost.
    RISK = auto()
    #: The job is slow, or holds more than it needs.
    WASTE = auto()


class TaskRef(Record):
    """One of a job's tasks, as `JobInfo.tasks` names it."""

    task_id: Name
    machine_name: Name
    rank: Count | None = None


class Finding(Record, kw_only=True):
    kind: Name
    severity: Severity
    #: One sentence, with its figures.
    summary: str
    #: What to change, in the batch system's words. Text between backticks can be pasted.
    advice: str
    #: The site's own line for this kind.
    site_advice: str | None = None
    #: The job itself, and then up to 20 others that are involved and that the caller may see.
    job_ids: list[Name] = []
    #: Up to 100 of each.
    machines: list[Name] = []
    tasks: list[TaskRef] = []
    #: For an array: the numbers of the tasks that this finding is about.
    array_task_ids: TaskIds | None = None


class Findings(Record, kw_only=True):
    job_id: Name
    job_uid: Name
    #: The most important first. An array has one TASKS_FAILED for each cause.
    findings: list[Finding]
    #: What could not be judged and why, one sentence each. So no findings need not mean healthy.
    unjudged: list[str] = []


class FindingsEvent(Findings, kw_only=True):
    """A running job's findings, sent when a kind appears or clears."""

    time: Instant
    job_owner: Name | None
    appeared: list[Name]
    cleared: list[Name]
