"""Follows a job's request, and tells its owner's alterations from Slurm's own changes.

When a job starts, Slurm overwrites its list of partitions with the chosen one, and its CPUs and
memory with its allocation. Dependencies disappear as they are met. None of that is an alteration.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.partitions import Defaults
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.jobs import JobTemplate

#: The backfill scheduler gives this time limit to a job that has none.
BACKFILL_LIMIT = "365-00:00:00"

_DEPENDENCY_STATE = re.compile(r"\([a-z]+\)")


class RequestFields(NamedTuple):
    """The parts of a request that Slurm may change by itself. Their order is a saved format."""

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
    #: The owner's request, with any alterations.
    asked: RequestFields
    #: The same fields in the job's last row, with Slurm's changes.
    shown: RequestFields


def first_seen(row: Row, now: float) -> Request:
    shown = _fields(row, now)
    return Request(_before_start(row, shown) if row.has_nodes else shown, shown)


def updated(
    before: Request, row: Row, partitions: Mapping[str, Defaults], *, moved: bool, now: float
) -> Request:
    """`moved` says that the job has got or lost its nodes since `before`."""
    asked, old, new = before.asked, before.shown, _fields(row, now)
    # The fields whose change, if any, is Slurm's own doing.
    by_slurm = set()
    if moved and row.has_nodes:
        for key in ("partition", "reservation"):
            if getattr(new, key) in (values.names(getattr(old, key)) or ()):
                by_slurm.add(key)
    # No job is given fewer CPUs than it asks for, so a smaller count is an alteration.
    if moved and (new.cpus or 0) >= (asked.cpus or 0):
        by_slurm |= {"cpus", "tasks"}
        if new.min_memory == old.min_memory:
            by_slurm.add("memory")
    # A job with no limit and several partitions shows the MaxTime of the last that Slurm tried.
    names = values.names(asked.partition) or []
    max_times = {partitions[name].max_time for name in names if name in partitions}
    if len(names) > 1 and {old.time_limit, new.time_limit} <= max_times | {None}:
        by_slurm.add("time_limit")
    if _conditions(new.dependency) <= _conditions(asked.dependency):
        by_slurm.add("dependency")
    eligible = values.instant(row.eligible)
    if new.begin is None and (eligible is None or eligible >= (asked.begin or 0)):
        by_slurm.add("begin")
    fields = zip(RequestFields._fields, asked, old, new, strict=True)
    altered = (
        kept if was == value or key in by_slurm else value for key, kept, was, value in fields
    )
    return Request(RequestFields._make(altered), new)


def without_backfill_limit(row: Row, before: Request | None, defaults: Defaults | None) -> Row:
    """Removes a time limit of 365 days if the backfill scheduler may have set it.

    In a partition with a MaxTime, every job has a limit before backfill runs.
    """
    max_time = defaults and defaults.max_time
    if values.time_limit(row.time_limit) != values.time_limit(BACKFILL_LIMIT) or max_time:
        return row
    had_limit = before is not None and before.shown.time_limit is not None
    restarted = bool(values.number(row.restarts))
    may_be_backfilled = restarted or (row.has_nodes and row.backfilled is not False)
    return row._replace(time_limit="UNLIMITED") if may_be_backfilled and not had_limit else row


def _before_start(row: Row, shown: RequestFields) -> RequestFields:
    """The request of a job that is first seen with its nodes, worked back from its allocation."""
    cpus = memory.asked_cpus(row)
    if not (cpus and shown.cpus and cpus <= shown.cpus):
        return shown
    if row.asked_tres:
        size = values.tres_memory(row.asked_tres)
    else:
        request, each = memory.request_of(row), values.size(row.min_memory)
        size = each and each * cpus if request and request.option == "--mem-per-cpu" else None
    return shown._replace(cpus=cpus, memory=size or shown.memory)


def _fields(row: Row, now: float) -> RequestFields:
    eligible = values.instant(row.eligible)
    # A requeue delays a job in the same way as --begin, so only a job with no restarts counts.
    later = eligible and row.restarts == "0" and (eligible > now + 2 or row.reason == "BeginTime")
    return RequestFields(
        partition=values.free_text(row.partition),
        reservation=values.free_text(row.reservation),
        cpus=values.number(row.cpus) or None,
        tasks=values.number(row.tasks) or None,
        memory=values.tres_memory(row.tres) or None,
        min_memory=values.text(row.min_memory),
        time_limit=values.time_limit(row.time_limit),
        dependency=values.text(_DEPENDENCY_STATE.sub("", row.dependency.replace("(null)", ""))),
        begin=eligible if later else None,
    )


def _conditions(dependency: str | None) -> set[str]:
    return set(re.split(r"[,?]", dependency)) if dependency else set()


def template(row: Row, asked: RequestFields, redaction: Redaction) -> JobTemplate:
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
    return JobTemplate(
        job_name=row.name or None,
        remote_command=command,
        args=redaction.arguments(command, args) if command else None,
        working_directory=values.free_text(row.directory),
        # Each task of an array shows a path of its own, which would look like an alteration.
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
        drms_specific=values.without_nulls(
            comment=values.free_text(row.comment),
            qos=values.free_text(row.qos),
            nice=int(row.nice) if re.fullmatch(r"-?[1-9][0-9]{0,9}", row.nice) else None,
        ),
    )


def _command(row: Row) -> tuple[str | None, list[str]]:
    """Splits off the arguments, which may be secret, and which Slurm joins on with spaces.

    A space in the path is recognised only within the job's working directory.
    """
    line = values.free_text(row.command) or ""
    folder = row.directory if line.startswith(row.directory + "/") else ""
    first, *args = line[len(folder) :].split(" ")
    return folder + first or None, args
