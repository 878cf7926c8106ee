"""Ended jobs as flat records, one block to a page."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from drmon_daemon.report.pieces import Clipped
from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.columns import Indices, Numbers
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.selection import JobFilter
from drmon_schemas.enums import JobState, Total
from drmon_schemas.history import AttemptRecord, JobRecord, Span

_TEXTS = {
    "job_id": "job_id",
    "job_name": "name",
    "job_owner": "owner",
    "job_state": "state",
    "job_sub_state": "sub_state",
    "queue_name": "job_queue",
    "account": "account",
    "project": "project",
    "qos": "qos",
    "reservation_id": "reservation",
    "array_job_id": "array_job_id",
}


def records(
    reader: Reader,
    wanted: JobFilter,
    span: Span,
    changed_after: int,
    first: int,
    uid: Callable[[int], str],
) -> tuple[list[JobRecord], int | None]:
    """The jobs of the first block from `first` on that has any, and the block to go on with."""
    chosen = [
        bounds
        for bounds in reader.bounds()
        if bounds.block >= first and bounds.revision > changed_after
        if bounds.latest >= span[0] and bounds.earliest < span[1]
    ]
    for block in reader.blocks(chosen):
        if (mask := wanted.rows(block)) is None:
            continue
        ended = ends_in(block)
        mask = mask & (ended >= span[0]) & (ended < span[1]) & ~block.flags("is_array")
        if (rows := np.flatnonzero(mask & (block.numbers("revision") > changed_after))).size:
            found = list(_jobs(block, rows, ended, uid, reader.names_gpus()))
            return found, None if block.bounds == chosen[-1] else block.bounds.block + 1
    return [], None


def ends_in(block: Block) -> Numbers:
    """When each row's job ended or, with no record of that, was seen to have."""
    finish = block.numbers("finish_time")
    return np.where(np.isnan(finish), block.numbers("ended_at"), finish)


def _known(values: Numbers, kind: Callable[[float], Any] = float) -> list[Any]:
    return [kind(value) if math.isfinite(value) else None for value in values.tolist()]


def _jobs(
    block: Block, rows: Indices, ended: Numbers, uid: Callable[[int], str], names_gpus: bool
) -> Iterator[JobRecord]:
    columns = {
        **{field: _words(block, name, rows) for field, name in _TEXTS.items()},
        "exit_status": _known(block.numbers("exit_status")[rows], int),
        "array_task_id": _known(block.numbers("array_task")[rows], int),
        "submission_time": _known(block.numbers("submission_time")[rows]),
        "wait_time": _known(block.numbers("wait")[rows]),
        "finish_time": _known(ended[rows]),
    }
    numbers, attempts = (
        _known(block.numbers("number")[rows], int),
        _attempts(block, rows, names_gpus),
    )
    for number, own in groupby(range(len(rows)), numbers.__getitem__):
        first, *later = own
        fields = {field: column[first] for field, column in columns.items()}
        fields["job_state"] = JobState(fields["job_state"])
        ran = [attempt for place in (first, *later) if (attempt := attempts[place])]
        yield JobRecord(job_uid=uid(number), attempts=ran, **fields)


def _words(block: Block, name: str, rows: Indices) -> list[Any]:
    texts = block.texts(name)
    return [texts.words[code] for code in texts.codes[rows].tolist()]


def _attempts(block: Block, rows: Indices, names_gpus: bool) -> list[AttemptRecord | None]:
    whole = Clipped(
        block,
        rows,
        np.zeros(len(rows)),
        np.fmax(*(block.numbers(n)[rows] for n in ("finish", "measured"))),
    )
    numbers, gpus_known = whole.numbers, (whole.gpus > 0) | (names_gpus & ~np.isnan(whole.slots))
    hosts, edges = (
        block.texts("machine").tolist(),
        np.append(0, block.numbers("placements").cumsum()),
    )
    spans = zip(edges[rows].astype(int).tolist(), edges[rows + 1].astype(int).tolist(), strict=True)
    floors = zip(
        (~whole.flags("cpu_is_exact") & ~np.isnan(numbers("cpu_time"))).tolist(),
        (~whole.flags("peak_is_exact") & ~np.isnan(numbers("peak_memory"))).tolist(),
        strict=True,
    )
    columns = {
        "attempt": _known(numbers("attempt"), int),
        "queue_name": _words(block, "queue", rows),
        "start_time": _known(numbers("start")),
        "finish_time": _known(np.where(whole.flags("timed"), numbers("finish"), np.nan)),
        "machines": [list(filter(None, hosts[start:stop])) for start, stop in spans],
        "slots": _known(whole.slots, int),
        "slot_time": _known(np.minimum(whole.slot_time, MAX_SECONDS)),
        "cpu_time": _known(numbers("cpu_time")),
        "gpu_time": _known(np.where(gpus_known, np.minimum(whole.gpu_time, MAX_SECONDS), np.nan)),
        "memory_time": _known(numbers("memory") * whole.charged),
        "billing_time": _known(numbers("billing") * whole.charged),
        "planned_duration": _known(numbers("wallclock_asked")),
        "planned_memory": _known(numbers("memory_asked"), int),
        "peak_memory": _known(numbers("peak_memory"), int),
        "floors": [(Total.CPU_TIME,) * cpu + (Total.PEAK_MEMORY,) * peak for cpu, peak in floors],
    }
    return [
        AttemptRecord(**dict(zip(columns, values, strict=True))) if values[0] else None
        for values in zip(*columns.values(), strict=True)
    ]
