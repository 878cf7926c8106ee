"""Splits jobs' figures among their hosts."""

from typing import NamedTuple

import numpy as np

from drmon_daemon.report.pieces import Pieces, repeated
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.columns import Indices, Mask

_BY_CPU = ("cpu_time", "estimated_cpu_time", "normalized_cpu_time")


class Spread(NamedTuple):
    #: For each part: which of the given rows it is of, and its place among the block's placements.
    #: That place is -1 for a job that never had a host.
    which: Indices
    placements: Indices


def spread(block: Block, rows: Indices, wanted: Mask | None) -> Spread:
    """Each row once for each of its hosts, or of the `wanted` placements."""
    counts = block.numbers("placements").astype(np.intp)
    which, nth = repeated(np.maximum(1, counts[rows]))
    own = rows[which]
    placements = np.where(counts[own] > 0, (counts.cumsum() - counts)[own] + nth, -1)
    if wanted is None:
        return Spread(which, placements)
    kept = (placements >= 0) & wanted[placements]
    return Spread(which[kept], placements[kept])


def split(block: Block, whole: Pieces, parts: Spread) -> Pieces:
    """CPU time is split as the tasks used it or else, like all other figures, by the slots."""
    which = parts.which
    by_slots, by_tasks = (block.numbers(n)[parts.placements] for n in ("slot_part", "cpu_part"))
    if len(which) == len(whole.rows) and ((by_slots == 1) & (by_tasks == 1)).all():
        return whole
    by_cpu = np.where(guessed := np.isnan(by_tasks), by_slots, by_tasks)
    before = {name: figure[which] for name, figure in whole.figures.items()}
    figures = {n: f * (by_cpu if n in _BY_CPU else by_slots) for n, f in before.items()}
    marks = {name: mark[which] for name, mark in whole.marks.items()}
    counted = {name: mask[which] for name, mask in whole.counted.items()}
    if (shared := by_slots != 1).any():
        guessed &= shared
        usable = (before["idle_slot_time"] + before["cpu_time"]) * by_slots
        idle = np.where(guessed, np.nan, np.maximum(0, usable - figures["cpu_time"]))
        figures["idle_slot_time"][shared] = idle[shared]
        figures["estimated_cpu_time"][guessed] = figures["cpu_time"][guessed]
        figures["unmeasured_slot_time"][guessed] = figures["slot_time"][guessed]
        counted["unknown_slot_jobs"] |= (unknown := np.isnan(by_slots))
        marks["inexact_cpu"] |= unknown & guessed
        for name in ("unknown_gpus", "unknown_peaks", "unknown_memory", "unknown_billing"):
            marks[name] |= unknown
    rows, periods = whole.rows[which], whole.periods[which]
    return Pieces(rows, periods, whole.start[which], whole.held[which], figures, marks, counted)
