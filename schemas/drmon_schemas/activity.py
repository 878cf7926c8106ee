"""What processes are doing, beside the totals that they have used."""

from typing import Annotated

from msgspec import Meta

from drmon_schemas.base import Bytes, Count, Name, Record, Seconds

#: The most commands that are named for a task or a stray user, and for a job.
TASK_COMMANDS, JOB_COMMANDS = 3, 5

MAX_RATE = 2**62

Cpus = Annotated[float, Meta(ge=0, le=MAX_RATE, description="CPU seconds per second")]
ByteRate = Annotated[float, Meta(ge=0, le=MAX_RATE, description="bytes per second")]


class Threads(Record, kw_only=True, omit_defaults=True):
    """A task's threads, as the host agent's looks at them have shown."""

    #: How many threads shared the work at the last look, and the most at any look. Both leave out
    #: threads that did little, and do not count a thread and its successor as two.
    busy: Count = 0
    most_busy: Count = 0
    #: Processes that a signal or a debugger has stopped.
    stopped: Count = 0
    #: Seconds that threads waited for a CPU, added over the threads. It is a lower bound.
    wait_time: Seconds = 0.0
    #: Seconds for which a thread was in uninterruptible sleep, as for a disk or a file server, and
    #: none ran. It is estimated from samples.
    blocked_time: Seconds = 0.0
    #: Page faults that had to wait for a disk.
    major_faults: Count = 0


class Pressure(Record, kw_only=True):
    """Seconds for which some process of a cgroup was stalled, by the kernel's own count."""

    cpu: Seconds
    io: Seconds
    memory: Seconds


class CommandUsage(Record):
    """The processes of one name, as the kernel gives it. Arguments are never read."""

    name: Annotated[str, Meta(max_length=64)]
    #: A lower bound, since a process can come and go between samples.
    cpu_time: Seconds


class Strays(Record, kw_only=True):
    """One user's processes on a host that belong to no job."""

    owner: Name | None
    processes: Count
    #: Their present rate; null until they have been read twice.
    cpus: Cpus | None = None
    memory: Bytes | None = None
    #: The names of the busiest.
    commands: Annotated[list[Annotated[str, Meta(max_length=64)]], Meta(max_length=8)] = []
