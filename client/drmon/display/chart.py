"""Draws a job's CPU and memory over time, with characters."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from drmon.display.table import footnotes
from drmon.display.units import cpus
from drmon_schemas.jobs import JobInfo, JobSeries
from drmon_schemas.resources import Limits
from drmon_schemas.units import duration, size
from drmon_schemas.wording import Wording

#: The bars reach the ceiling in this many rows. One more holds its line.
ROWS = 4
#: Fewer steps than this show no course.
LEAST_STEPS = 3
USUAL_WIDTH, MAX_WIDTH = 80, 120
#: The widths below which the charts are stacked, and left out.
SIDE_BY_SIDE, LEAST_WIDTH = 76, 24
_BETWEEN = "   "


class _Glyphs(NamedTuple):
    #: A cell that is filled ever higher.
    fills: str
    ceiling: str
    axis: str


_BLOCKS, _ASCII = _Glyphs("▁▂▃▄▅▆▇█", "╌", "│"), _Glyphs(".:#", "-", "|")
#: The mark of a bar that is lower than this part of a row.
_ZERO, _LEAST_HEIGHT = "_", 0.04


class _Plot(NamedTuple):
    title: str
    values: Sequence[float | None]
    #: What the job was given, if that is known.
    ceiling: float | None
    unit: Callable[[float], str]
    #: Makes one column of several steps.
    merge: Callable[[list[float]], float]


def charts(
    job: JobInfo, series: JobSeries, words: Wording, width: int | None, *, blocks: bool
) -> list[str]:
    """`blocks` says that the terminal has Unicode's block characters."""
    room = min(width or USUAL_WIDTH, MAX_WIDTH)
    if series.cpus[-1:] == series.memory[-1:] == [None]:
        series = replace(series, cpus=series.cpus[:-1], memory=series.memory[:-1])
    plots = [
        plot
        for plot in _plots(job, series, words)
        if sum(value is not None for value in plot.values) >= LEAST_STEPS
    ]
    if not plots or room < LEAST_WIDTH or series.start is None or series.step is None:
        return []
    first = max(0, round(series.start - (job.start_time or series.start)))
    last = first + series.step * len(series.cpus)
    if job.wallclock_time and len(job.attempts) == 1:
        last = min(last, job.wallclock_time)
    span = duration(first), duration(int(last))
    glyphs = _BLOCKS if blocks else _ASCII
    if room >= SIDE_BY_SIDE and plots[1:]:
        half = (room - len(_BETWEEN)) // 2
        left, right = (_draw(plot, half, span, glyphs) for plot in plots)
        lines = [(a.ljust(half) + _BETWEEN + b).rstrip() for a, b in zip(left, right, strict=True)]
    else:
        lines = [line for plot in plots for line in ("", *_draw(plot, room, span, glyphs))][1:]
    # The last step is blank only because it is not complete.
    if any(None in plot.values[:-1] for plot in plots):
        lines += footnotes(width, "A blank stretch was not measured.")
    return lines


def _plots(job: JobInfo, series: JobSeries, words: Wording) -> list[_Plot]:
    # After a resize, no one line is right for the whole run.
    resized = len({each.slots for attempt in job.attempts[-1:] for each in attempt.stretches}) > 1
    slots = None if resized else job.slots
    limit = (job.enforced or job.current or Limits()).memory_limit or job.planned_memory
    limit = None if resized else limit
    memory = "Memory"
    if job.allocated_machines[1:]:
        # The sum of the hosts' limits would hide that one host is at its own.
        memory, limit = f"Memory, all {words.host}s together", None
    elif limit:
        memory += f", of {size(limit)}"
    busy = f"CPUs busy, of {slots}" if slots else "CPUs busy"
    return [
        _Plot(busy, series.cpus, slots, cpus, statistics.fmean),
        _Plot(memory, series.memory, limit, size, max),
    ]


def _draw(plot: _Plot, width: int, span: tuple[str, str], glyphs: _Glyphs) -> list[str]:
    highest = max(value for value in plot.values if value is not None)
    top = plot.ceiling or 0
    # The rows that `top` stands for. Fewer leave room for bars that pass the ceiling.
    below = min(ROWS, int((ROWS + 1) * top / max(highest, top))) if top else 0
    if not (has_line := below > 0):
        top, below = highest or 1, ROWS + 1
    labels = {0: "0", below if has_line else below - 1: plot.unit(top)}
    margin = max(map(len, labels.values()))
    columns = _columns(plot, width - margin - 2)
    lines = [plot.title[:width]]
    for row in range(ROWS, -1, -1):
        empty = glyphs.ceiling if has_line and row == below else " "
        heights = (None if value is None else value / top * below for value in columns)
        cells = "".join(_cell(height, row, glyphs) or empty for height in heights)
        lines.append(f"{labels.get(row, ''):>{margin}} {glyphs.axis}{cells}".rstrip())
    start, end = span
    return [*lines, " " * (margin + 2) + start + end.rjust(len(columns) - len(start))]


def _columns(plot: _Plot, count: int) -> list[float | None]:
    """The steps, stretched or merged to `count`. A column with an unmeasured step is a gap."""
    steps, columns = len(plot.values), list[float | None]()
    for index in range(count):
        first = index * steps // count
        part = plot.values[first : max(first + 1, (index + 1) * steps // count)]
        known = [value for value in part if value is not None]
        columns.append(plot.merge(known) if len(known) == len(part) else None)
    return columns


def _cell(height: float | None, row: int, glyphs: _Glyphs) -> str:
    """The part of a bar, `height` rows tall, that lies in this row; empty if there is none."""
    if height is None:
        return ""
    fill = min(math.floor((height - row) * len(glyphs.fills) + 0.5), len(glyphs.fills))
    if fill > 0:
        return glyphs.fills[fill - 1]
    if row:
        return ""
    # The lowest row marks every measured column, so that idle differs from unknown.
    return glyphs.fills[0] if height >= _LEAST_HEIGHT else _ZERO
