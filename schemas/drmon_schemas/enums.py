"""Enumerations. In JSON, a member is written as its name."""

from enum import StrEnum, auto
from typing import Any


class NameEnum(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name


class JobState(NameEnum):
    """The nine job states of DRMAAv2."""

    UNDETERMINED = auto()
    QUEUED = auto()
    QUEUED_HELD = auto()
    RUNNING = auto()
    SUSPENDED = auto()
    REQUEUED = auto()
    REQUEUED_HELD = auto()
    DONE = auto()
    FAILED = auto()


#: States in which a job holds slots.
PLACED = frozenset({JobState.RUNNING, JobState.SUSPENDED})
#: Final states.
TERMINATED = frozenset({JobState.DONE, JobState.FAILED})


class SubState(NameEnum):
    """Values of `jobSubState`. The field is free text, so readers must accept others."""

    # Why a job waits.
    USER_HOLD = auto()
    ADMIN_HOLD = auto()
    HOLD = auto()
    DEPENDENCY = auto()
    START_TIME = auto()
    ERROR = auto()
    # While a job holds slots.
    STARTING = auto()
    DELETING = auto()
    SUSPENDED_BY_USER = auto()
    SUSPENDED_BY_QUEUE = auto()
    SUSPENDED_BY_THRESHOLD = auto()
    SUSPENDED_BY_SUBORDINATION = auto()
    # Why an attempt or a job ended.
    NONZERO_EXIT = auto()
    SIGNALLED = auto()
    CANCELLED = auto()
    WALLCLOCK_LIMIT = auto()
    CPU_LIMIT = auto()
    MEMORY_LIMIT = auto()
    VIRTUAL_MEMORY_LIMIT = auto()
    LIMIT = auto()
    RESERVATION_ENDED = auto()
    START_FAILED = auto()
    NODE_FAILURE = auto()
    RESCHEDULED = auto()
    PREEMPTED = auto()
    SYSTEM_FAILURE = auto()
    #: An imported file says only that the job failed.
    FAILED = auto()
    # Why a job is UNDETERMINED.
    NO_END_RECORD = auto()


class Event(NameEnum):
    NEW_STATE = auto()
    MIGRATED = auto()
    ATTRIBUTE_CHANGE = auto()


class Total(StrEnum):
    """Values of `floors`: the keys of figures that may be lower bounds. Readers accept others."""

    CPU_TIME = "cpuTime"
    NORMALIZED_CPU_TIME = "normalizedCpuTime"
    PEAK_MEMORY = "peakMemory"
    READ_BYTES = "readBytes"
    WRITTEN_BYTES = "writtenBytes"
    OOM_KILLS = "oomKills"
    THROTTLED_TIME = "throttledTime"


class Role(NameEnum):
    MASTER = auto()
    SLAVE = auto()


class Original(NameEnum):
    """How much of a job's submitted template is known."""

    UNKNOWN = auto()
    PARTLY_KNOWN = auto()
    KNOWN = auto()


class Origin(NameEnum):
    """Where a job's limit came from."""

    DECLARED = auto()
    INHERITED = auto()
    #: The value equals the default, and the scheduler does not say whether the job asked for it.
    EQUALS_DEFAULT = auto()


class Benchmark(NameEnum):
    SI00 = auto()
    HS06 = auto()
    HEPSCORE23 = auto()


class Scope(NameEnum):
    """What the usage in an accounting record covers."""

    TASK = auto()
    STEP = auto()
    ATTEMPT = auto()
    #: The master task if the other tasks have records of their own, else the whole attempt.
    TASK_OR_ATTEMPT = auto()


class Listed(NameEnum):
    """What a scheduler lists."""

    JOBS = auto()
    MACHINES = auto()
    QUEUES = auto()
    RESERVATIONS = auto()


class Private(NameEnum):
    """What a scheduler keeps from ordinary users, as far as it is not their own."""

    JOBS = auto()
    USAGE = auto()
    RESERVATIONS = auto()
    MACHINES = auto()
    QUEUES = auto()


class ReservationState(NameEnum):
    WAITING = auto()
    RUNNING = auto()
    ERROR = auto()
    DELETED = auto()
    EXPIRED = auto()
    #: The scheduler no longer lists the reservation, and does not say if it was deleted or expired.
    ENDED = auto()


class OperatingSystem(NameEnum):
    OTHER_OS = auto()
    AIX = auto()
    BSD = auto()
    LINUX = auto()
    HPUX = auto()
    IRIX = auto()
    MACOS = auto()
    SUNOS = auto()
    TRU64 = auto()
    UNIXWARE = auto()
    WIN = auto()
    WINNT = auto()


class CpuArchitecture(NameEnum):
    """DRMAAv2's list. It has no RISC-V or s390: those are OTHER_CPU, named in `drmsSpecific`."""

    OTHER_CPU = auto()
    ALPHA = auto()
    ARM = auto()
    ARM64 = auto()
    CELL = auto()
    PARISC = auto()
    PARISC64 = auto()
    X86 = auto()
    X64 = auto()
    IA64 = auto()
    MIPS = auto()
    MIPS64 = auto()
    PPC = auto()
    PPC64 = auto()
    SPARC = auto()
    SPARC64 = auto()
    PPC64LE = auto()
