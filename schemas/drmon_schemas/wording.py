"""A batch system's own words, for text that people read. Agents send them, as with directives."""

from drmon_schemas.base import Record
from drmon_schemas.directives import Line


class Wording(Record, kw_only=True, omit_defaults=True):
    """In an option, `{}` stands for its value. Null means that the system has no such option."""

    #: Nouns whose plurals add an "s".
    queue: Line = "queue"
    slot: Line = "slot"
    host: Line = "host"
    #: What stands between an array's id and a task's number: `33_17` or `33.17`.
    task_separator: Line = "_"

    #: The option that asks for CPUs or GPUs, without a value.
    cpus_option: Line | None = None
    gpus_option: Line | None = None
    #: Where `cpusOption` is for each task: the option for the number of tasks.
    tasks_option: Line | None = None
    #: The variable that tells a job how many CPUs it has, with its `$`.
    cpus_variable: Line | None = None
    #: The command that starts a job's tasks on all of its hosts.
    launcher: Line | None = None
    #: Options that ask for a single host, for whole hosts, and for a rerun after a host's failure.
    one_host: Line | None = None
    exclusive: Line | None = None
    rerun: Line | None = None
    #: The option that keeps a job off a host.
    exclude: Line | None = None
    #: The option that gives the numbers of an array's tasks, and whether it takes only one range.
    array: Line | None = None
    one_range: bool = False
