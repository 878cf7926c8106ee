"""Merges the records that different sources have of one task. Each total is the largest given."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max, shifted
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.peaks import recorded_peak
from drmon_daemon.state.model import Source, TaskRecord
from drmon_schemas.enums import Total
from drmon_schemas.jobs import TaskUsage

#: The figures that are gauges, not totals. An ended task has none of them.
GAUGES = ("memory", "virtual_memory", "cache_memory", "shared_memory", "swap", "processes")
_NO_GAUGES = dict.fromkeys((*GAUGES, "run_queue_wait"))
_RANK = {source: rank for rank, source in enumerate(Source)}
_HOST = Source.HOST


class Outages(Struct, gc=False):
    """The reasons why the figures of a job's running tasks may be out of date."""

    silent_hosts: Container[str]
    agent_is_silent: bool
    #: The daemon has only just restarted.
    warming: bool

    def silences(self, record: TaskRecord) -> bool:
        if record.source is _HOST:
            return record.usage.machine_name in self.silent_hosts
        return self.agent_is_silent


def live_tasks(groups: list[list[TaskRecord]], outages: Outages) -> list[TaskUsage]:
    """Each running task's figures. Its gauges are from the best source that still reports."""
    tasks, silent = [], outages.silent_hosts
    for records in groups:
        best = records[0]
        task = best.usage
        if len(records) == 1 and best.source is _HOST and not best.offset:
            stale = not best.confirmed or task.machine_name in silent
        else:
            best = min(records, key=lambda each: (outages.silences(each), _RANK[each.source]))
            task = _merged(records, best, live=True)
            stale = outages.silences(best) or is_unconfirmed(records, outages)
        if stale:
            task = replace(task, stale=True, floors=floors.known(task, floors.FIELDS))
        elif task.stale:
            task = replace(task, stale=False)
        tasks.append(task)
    return tasks


def is_unconfirmed(records: list[TaskRecord], outages: Outages) -> bool:
    """Whether a running task has only figures that were saved before the daemon restarted.

    A scheduler's figures lag, so during the warm-up they cannot confirm a host's.
    """
    hosts = [record for record in records if record.source is _HOST] if outages.warming else []
    return not any(record.confirmed for record in hosts or records)


def ended_task(records: list[TaskRecord]) -> TaskUsage:
    """The figures of a task that has ended, or whose attempt has."""
    records = sorted(records, key=lambda record: _RANK[record.source])
    best = records[0]
    ends = [record for record in records if record.usage.finish_time is not None]
    # An agent that was down when the task ended knows only when it last saw the task.
    timely = [record for record in ends if not record.usage.stale]
    # A record that ends before the task began was dated by a different clock.
    plausible = [record for record in timely if _latest_finish(record) >= best.began]
    ended = min(plausible or timely[:1], key=_latest_finish, default=None)
    return replace(
        _merged(records, best, live=False),
        finish_time=corrected(ended.usage.finish_time, ended) if ended else None,
        stale=bool(ends) and not ended,
        **_NO_GAUGES,
    )


def _merged(records: list[TaskRecord], best: TaskRecord, *, live: bool) -> TaskUsage:
    usages = [record.usage for record in records]
    # A scheduler's peak may count the pages of mapped files, so a host's exact peak wins.
    exact = best.source is _HOST and _is_up_to_date(best, live=live)
    if exact and floors.states_exactly(best.usage, Total.PEAK_MEMORY, None):
        peak = best.usage.peak_memory
    else:
        peak = known_max(*[recorded_peak(record, records) for record in records])
    # A scheduler gives every task its attempt's dispatch time as the start.
    start = None if best.source is Source.SCHEDULER else corrected(best.usage.start_time, best)
    task = replace(
        best.usage,
        cpu_time=known_max(*[usage.cpu_time for usage in usages]),
        peak_memory=peak,
        read_bytes=known_max(*[usage.read_bytes for usage in usages]),
        written_bytes=known_max(*[usage.written_bytes for usage in usages]),
        start_time=start,
    )
    current = [record.usage for record in records if _is_up_to_date(record, live=live)]
    return replace(task, floors=floors.unless_stated(task, current))


def _is_up_to_date(record: TaskRecord, *, live: bool) -> bool:
    """A scheduler's samples lag, and an ended task needs a final sample."""
    if record.source is _HOST:
        return not record.usage.stale and (live or record.usage.finish_time is not None)
    return record.source is Source.ACCOUNTING


def _latest_finish(record: TaskRecord) -> float:
    """The latest time at which the task can have ended. Schedulers round down to the second."""
    return (record.usage.finish_time or 0) + record.offset + (record.source is not _HOST)


def corrected(time: float | None, record: TaskRecord) -> float | None:
    """One of the record's times, by the daemon's clock."""
    return None if time is None else shifted(time, record.offset)
