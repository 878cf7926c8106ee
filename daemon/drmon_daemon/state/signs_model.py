"""What a job stores for its findings, beside its totals. As in model.py, the keys are a format."""

from typing import NamedTuple

from msgspec import Struct


class JobRef(NamedTuple):
    """Another job, with what decides who may be told of it."""

    job_id: str
    owner: str | None
    account: str | None = None
    project: str | None = None


class Activity(Struct, gc=False, array_like=True):
    """A running task's pace. See usage/activity.py."""

    #: The last reading that gave rates.
    time: float
    cpu_time: float
    read_bytes: int
    written_bytes: int
    #: The last reading that showed the task at work.
    active_at: float
    cpu_rate: float | None = None
    read_rate: float | None = None
    write_rate: float | None = None
    #: Work since `active_at`, beyond what a quiet task may do.
    work: float = 0.0
    active_time: float = 0.0
    #: The longest quiet time after which the task went back to work.
    longest_pause: float = 0.0
    #: `Threads.blockedTime` at `active_at`.
    blocked_time: float = 0.0
    major_faults: int | None = None
    #: The CPU time used since `active_at`.
    quiet_cpu_time: float = 0.0

    @property
    def quiet_time(self) -> float:
        return self.time - self.active_at


class Climb(Struct, gc=False, array_like=True):
    """A rise of a job's memory on one host towards a limit."""

    limit: int
    start: float
    #: The latest times at which the use reached a new height, each with that use.
    points: list[tuple[float, int]]
    #: By task id: its memory at `start`.
    held: dict[str, int]


class Crowder(Struct, gc=False, array_like=True):
    """A job that takes another's CPUs. With an empty id, a user's processes that are of no job."""

    job: JobRef
    #: Its busy threads, and the slots that it holds on the host.
    cpus: float
    slots: int | None
    #: It keeps to its slots, but is pinned to the same CPUs.
    pinned: bool = False


class Crowding(Struct, gc=False, array_like=True):
    """The time for which others kept a job on one host from its CPUs."""

    latest: float
    seconds: float = 0.0
    #: The part of `seconds` that the job's threads spent waiting.
    lost: float = 0.0
    crowders: list[Crowder] = []


class Signs(Struct, gc=False, omit_defaults=True):
    """What samples have shown of one attempt. The dictionaries are by machine."""

    attempt: int
    climbs: dict[str, Climb] = {}
    crowding: dict[str, Crowding] = {}
    #: The most swap on one host, and a memory limit that the job and its page cache have filled.
    peak_swap: int = 0
    filled_limit: int | None = None
    #: Where and when its owner last had busy processes outside any job on one of its hosts, and
    #: the CPU time of all such.
    strays_on: str | None = None
    strays_at: float = 0.0
    stray_time: float = 0.0
    #: GPU seconds whose utilization was the job's alone, and those times the utilization.
    rated_gpu_time: float = 0.0
    busy_gpu_time: float = 0.0


class Announced(Struct, gc=False, array_like=True):
    """What a running job's findings topic says."""

    owner: str | None
    topic_id: str
    kinds: list[str]
