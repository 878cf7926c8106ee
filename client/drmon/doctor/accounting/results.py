"""What a comparison finds, as `--json` prints it."""

from typing import Literal

from drmon_schemas.base import Record

Kind = Literal[
    "missingInDrmon", "missingInBooks", "doubled", "jobOwner", "account", "project", "qos",
    "queueName", "jobState", "exitStatus", "startTime", "finishTime", "slots", "plannedMemory",
    "slotTime", "cpuTime", "gpuTime", "memoryTime", "billingTime",
]  # fmt: skip
#: The figures that are added up.
SUMS = "slot_time", "cpu_time", "gpu_time", "memory_time", "billing_time"


class Difference(Record, kw_only=True):
    job_id: str
    #: Null if drmon lacks the job.
    job_uid: str | None
    #: When the job ended, by the books if they have it.
    finish_time: float
    #: drmon's number for the attempt. Null for the whole job, or an attempt that drmon lacks.
    attempt: int | None = None
    kind: Kind
    books: str | float | None = None
    drmon: str | float | None = None
    text: str
    mended_by_import: bool = False


class Totals(Record, kw_only=True):
    """Of the jobs that were compared, whole. A figure is null if no attempt has it."""

    jobs: int = 0
    attempts: int = 0
    slot_time: float | None = None
    cpu_time: float | None = None
    gpu_time: float | None = None
    memory_time: float | None = None
    billing_time: float | None = None


class Comparison(Record, kw_only=True):
    system: str
    since: float
    until: float
    books: Totals
    drmon: Totals
    differences: list[Difference]
    #: Those of jobs that ended moments ago. They do not count, since records may be on their way.
    unsettled: list[Difference]
    #: Why some of the books could not be read.
    error: str | None
    #: What was left out, and why.
    remarks: list[str]
    #: If an import can mend some of the differences: the time that it must go back to, and how.
    mend_since: float | None
    mend: str | None = None
