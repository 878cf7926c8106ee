"""What a job asks for, kept apart from what Slurm itself writes over its request.

When a job starts, its list of partitions becomes one, and its CPUs and memory become what it
was given. As dependencies are met they disappear. None of that is an alteration.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.base import Value
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.resources import QueueInfo

#: The backfill scheduler gives this limit to a job that has none.
YEAR = "365-00:00:00"

_DEPENDENCY_STATE = re.compile(r"\([a-z]+\)")


class RequestFields(NamedTuple):
    """The parts of a request that Slurm may change by itself."""

    partition: str | None
    reservation: str | None
    cpus: int | None
    tasks: int | None
    memory: int | None
    #: For each CPU or for each node: squeue does not say which.
    min_memory: str | None
    time_limit: float | None
    dependency: str | None
    begin: float | None


class Request(Struct, frozen=True, array_like=True, gc=False):
    asked: RequestFields
    #: What the last row showed.
    shown: RequestFields


def follow(
    before: Request | None, row: Row, *, moved: bool, now: float, queues: Mapping[str, QueueInfo]
) -> Request:
    """`moved` says that the job has got or lost its nodes since `before`."""
    new = _shape(row, now)
    if before is None:
        return Request(_before_start(row, new) if row.has_nodes else new, new)
    asked, old = before.asked, before.shown
    own = set()
    if moved and row.has_nodes:
        own |= {key for key in ("partition", "reservation") if _is_one_of(new, old, key)}
    # No job is given less than it asks for.
    if moved and (new.cpus or 0) >= (asked.cpus or 0):
        own |= (
            {"cpus", "tasks", "memory"} if new.min_memory == old.min_memory else {"cpus", "tasks"}
        )
    if _is_inherited(asked, old, new, queues):
        own.add("time_limit")
    if _terms(new.dependency) <= _terms(asked.dependency):
        own.add("dependency")
    eligible = values.instant(row.eligible)
    if new.begin is None and (eligible is None or eligible >= (asked.begin or 0)):
        own.add("begin")
    changes = {
        key: value
        for key, was, value in zip(RequestFields._fields, old, new, strict=True)
        if was != value and key not in own
    }
    return Request(RequestFields._make({**asked._asdict(), **changes}.values()), new)


def without_backfill_limit(row: Row, before: Request | None, max_time: float | None) -> Row:
    """A limit of 365 days is the job's own, unless the backfill scheduler may have set it."""
    if values.time_limit(row.time_limit) != values.time_limit(YEAR) or max_time:
        return row
    had_limit = before is not None and before.shown.time_limit is not None
    ran = row.has_nodes or bool(values.number(row.restarts))
    if had_limit or not ran or (row.backfilled is False and not values.number(row.restarts)):
        return row
    return row._replace(time_limit="UNLIMITED")


def _before_start(row: Row, given: RequestFields) -> RequestFields:
    """What a job that is first seen with its nodes showed while it waited."""
    cpus = memory.asked_cpus(row)
    if not (cpus and given.cpus and cpus <= given.cpus):
        return given
    if row.asked_tres:
        size = values.size(values.tres(row.asked_tres).get("mem"))
    else:
        form, each = memory.asked(row), values.size(row.min_memory)
        size = each and each * cpus if form and form.option == "--mem-per-cpu" else None
    return given._replace(cpus=cpus, memory=size or given.memory)


def _shape(row: Row, now: float) -> RequestFields:
    eligible = values.instant(row.eligible)
    # A requeue delays a job in the same way as --begin.
    later = eligible and row.restarts == "0" and (eligible > now + 2 or row.reason == "BeginTime")
    return RequestFields(
        partition=values.free_text(row.partition),
        reservation=values.free_text(row.reservation),
        cpus=values.number(row.cpus) or None,
        tasks=values.number(row.tasks) or None,
        memory=values.size(values.tres(row.tres).get("mem")) or None,
        min_memory=values.text(row.min_memory),
        time_limit=values.time_limit(row.time_limit),
        dependency=values.text(_DEPENDENCY_STATE.sub("", row.dependency.replace("(null)", ""))),
        begin=eligible if later else None,
    )


def _is_one_of(new: RequestFields, old: RequestFields, key: str) -> bool:
    return getattr(new, key) in (values.names(getattr(old, key)) or ())


def _is_inherited(
    asked: RequestFields, old: RequestFields, new: RequestFields, queues: Mapping[str, QueueInfo]
) -> bool:
    """A job with no limit and several partitions shows the limit of the one that was last tried."""
    names = values.names(asked.partition) or []
    limits = {queues[name].wallclock_limit for name in names if name in queues}
    return len(names) > 1 and {old.time_limit, new.time_limit} <= limits | {None}


def _terms(dependency: str | None) -> set[str]:
    return set(re.split(r"[,?]", dependency)) if dependency else set()


def template(row: Row, asked: RequestFields, shown: Redaction) -> JobTemplate:
    command, args = _command(row)
    hard = {
        "ntasks": asked.tasks and str(asked.tasks),
        "cpus-per-task": values.number(row.cpus_per_task) and row.cpus_per_task,
        "constraint": values.free_text(row.constraint),
        "licenses": values.free_text(row.licenses),
        "tres-per-node": values.text(row.gres),
        "tres-per-job": values.text(row.gres_per_job),
        "tres-per-task": values.text(row.gres_per_task),
    }
    texts = {name: text for name, text in hard.items() if text}
    specific: dict[str, Value] = {
        "comment": values.free_text(row.comment),
        "qos": values.free_text(row.qos),
        "nice": int(row.nice) if re.fullmatch(r"-?[1-9][0-9]{0,9}", row.nice) else None,
    }
    return JobTemplate(
        job_name=row.name or None,
        remote_command=command,
        args=shown.arguments(command, args) if command else None,
        working_directory=values.free_text(row.directory),
        # Each task of an array shows a path of its own.
        output_path=None if row.in_array else values.free_text(row.output),
        queue_name=asked.partition,
        reservation_id=asked.reservation,
        accounting_id=values.free_text(row.account),
        min_slots=asked.cpus,
        max_slots=asked.cpus,
        dependencies=values.names(asked.dependency),
        start_time=asked.begin,
        deadline_time=values.instant(row.deadline),
        rerunnable={"0": False, "1": True}.get(row.requeue),
        wallclock_limit=asked.time_limit,
        memory_limit=asked.memory,
        hard=texts,
        hard_values={name: float(text) for name, text in texts.items() if values.number(text)},
        drms_specific={key: value for key, value in specific.items() if value is not None},
    )


def _command(row: Row) -> tuple[str | None, list[str]]:
    """Slurm joins a script and its arguments, which may be secret, with spaces."""
    line = values.free_text(row.command) or ""
    folder = row.directory if line.startswith(row.directory + "/") else ""
    first, *args = line[len(folder) :].split(" ")
    return folder + first or None, args
