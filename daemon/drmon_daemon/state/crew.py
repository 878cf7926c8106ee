"""A steady job's live tasks on one host, with their latest figures packed side by side.

A task's record is some twenty objects all over the heap, and reaching those costs more than any
sum over them. So samples and scrapes use the packed figures, and the runs catch up when read.
"""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, ge, sub
from typing import Any

import msgspec
from msgspec.structs import replace

from drmon_daemon.state.figures.totals import PRESENT_FIGURES
from drmon_daemon.state.model import TaskRecord
from drmon_schemas.jobs import TaskUsage

TOTALS = ("cpu_time", "read_bytes", "written_bytes", "peak_memory")
#: Those that a routine sample moves. It may change no other field.
FIGURES = (
    *(*TOTALS, "job_peak_memory", "job_peak_ceiling", "throttled_time"),
    *(*PRESENT_FIGURES, "run_queue_wait"),
)
#: Each task has its figures in a row, and then the peak of its virtual memory.
WIDTH = len(FIGURES) + 1
_CPU, _PEAK, _MEMORY, _VIRTUAL, _PEAK_VIRTUAL = (
    slice(place, None, WIDTH)
    for place in (
        *map(FIGURES.index, ("cpu_time", "peak_memory", "memory", "virtual_memory")),
        len(FIGURES),
    )
)
_JOB_PEAK, _CEILING = (
    slice(FIGURES.index(name), None, WIDTH) for name in ("job_peak_memory", "job_peak_ceiling")
)
_RISING = [slice(place, None, WIDTH) for place in range(FIGURES.index("throttled_time") + 1)]

_row = attrgetter(*FIGURES, "virtual_memory")
_lasting = attrgetter(
    *(name for name in TaskUsage.__struct_fields__ if name not in (*FIGURES, "job_id", "attempt"))
)
_task_id = attrgetter("task_id")
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Crew:
    __slots__ = (
        *("_behind", "_figures", "_lasting", "_unwritten"),
        *("ceiling", "job_peak", "runs", "seen", "watched"),
    )

    def __init__(self, records: list[TaskRecord]) -> None:
        self.runs = sorted(records, key=lambda record: record.usage.task_id)
        #: The earliest `seen` of its runs, and the sum of their `watched`.
        self.seen = min([record.seen for record in records])
        self.watched = sum([record.watched for record in records])
        #: The bounds on the job's peak that its tasks give, or 0.
        self.job_peak = max([record.usage.job_peak_memory or 0 for record in records])
        self.ceiling = max([record.usage.job_peak_ceiling or 0 for record in records])
        #: Packed when first needed, since many a crew is dropped before that.
        self._figures = self._lasting = b""
        #: The runs lack the last sample, and each this much of `watched`.
        self._behind, self._unwritten = False, 0.0

    def figures(self) -> list[Any]:
        """A row of `WIDTH` for each of its runs."""
        if not self._figures:
            usages = [record.usage for record in self.runs]
            flat = list(chain.from_iterable(map(_row, usages)))
            flat[_PEAK_VIRTUAL] = [record.peak_virtual for record in self.runs]
            self._figures = _pack(flat)
            # Runs that were last read at different times take no sample together.
            if self.seen and all(record.seen == self.seen for record in self.runs):
                self._lasting = _pack(list(map(_lasting, usages)))
        rows: list[Any] = _unpack(self._figures)
        return rows

    def take(self, tasks: list[TaskUsage], now: float, watched: float) -> tuple[float, int] | None:
        """Take a routine sample, and return the CPU time that it adds and the memory held.

        Null, with nothing changed, unless it has just these tasks and no total has fallen.
        """
        tasks, old = sorted(tasks, key=_task_id), self.figures()
        if now < self.seen or _pack(list(map(_lasting, tasks))) != self._lasting:
            return None
        new = list(chain.from_iterable(map(_row, tasks)))
        memory = new[_MEMORY]
        try:
            if not all(map(ge, new[_PEAK], memory)):
                return None
        except TypeError:
            return None
        for column in _RISING:
            if (figures := new[column]) != (before := old[column]) and not _rise(figures, before):
                return None
        new[_PEAK_VIRTUAL] = [
            size if size and size > most else most
            for size, most in zip(new[_VIRTUAL], old[_PEAK_VIRTUAL], strict=False)
        ]
        self._figures, self._behind, self.seen = _pack(new), True, now
        self.job_peak = max(filter(None, new[_JOB_PEAK]), default=0)
        self.ceiling = max(filter(None, new[_CEILING]), default=0)
        self._unwritten += watched
        self.watched += watched * len(tasks)
        return sum(map(sub, new[_CPU], old[_CPU])), sum(memory)

    def catch_up(self) -> None:
        """Write the last sample into the runs."""
        if not self._behind:
            return
        for record, row in zip(self.runs, zip(*[iter(self.figures())] * WIDTH), strict=True):  # noqa: B905
            record.usage = replace(record.usage, **dict(zip(FIGURES, row, strict=False)))
            record.seen, record.peak_virtual = self.seen, row[-1]
            record.watched += self._unwritten
        self._behind, self._unwritten = False, 0.0


def _rise(new: Sequence[Any], old: Sequence[Any]) -> bool:
    """Each stays unknown, or stays known and does not fall."""
    try:
        return all(map(ge, new, old))
    except TypeError:
        return all(a is b if None in (a, b) else a >= b for a, b in zip(new, old, strict=True))
