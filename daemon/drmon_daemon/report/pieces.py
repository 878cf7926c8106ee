"""Clips a block's attempts to a range or to its periods, and works out each piece's figures.

A figure is NaN where it is unknown.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from drmon_daemon.state.figures.stretches import Rates, charged
from drmon_daemon.storage import bodies
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.columns import Indices, Mask, Numbers
from drmon_schemas.enums import Origin

#: Long jobs by the hour make many pieces, so a block's are made about this many at a time.
MOST_PIECES = 50_000
_load_rates = msgspec.json.Decoder(list[Rates]).decode


@dataclass
class Pieces:
    #: For each piece: its row in the block, its period, and the time that it held its slots.
    rows: Indices
    periods: Indices
    start: Numbers
    held: Numbers
    #: By the fields of `Consumption`.
    figures: dict[str, Numbers]
    #: What a group must remember if it holds for any piece, and the pieces whose jobs it counts.
    marks: dict[str, Mask]
    counted: dict[str, Mask]


def cut(block: Block, rows: Indices, edges: Numbers) -> Iterator[tuple[Indices, Indices]]:
    """The row and the period of each piece. All pieces of one job come together."""
    if len(edges) == 2:
        yield rows, np.zeros(len(rows), np.intp)
        return
    start, finish = block.numbers("start")[rows], block.numbers("finish")[rows]
    first = np.searchsorted(edges, np.maximum(start, edges[0]), "right") - 1
    counts = np.maximum(1, np.searchsorted(edges, np.fmin(finish, edges[-1])) - first)
    begins = np.flatnonzero(np.diff(block.numbers("number")[rows], prepend=-1))
    chunks = (counts.cumsum() - counts)[begins] // MOST_PIECES
    for own in np.split(np.arange(len(rows)), begins[1:][np.diff(chunks) > 0]):
        which, nth = repeated(counts[own])
        yield rows[own][which], first[own][which] + nth


def repeated(counts: Indices) -> tuple[Indices, Indices]:
    """Each index as often as its count says, and the number of each repetition."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) - (counts.cumsum() - counts)[which]


class Clipped:
    """The allocations of these rows, each between its own two times."""

    def __init__(self, block: Block, rows: Indices, since: Numbers, until: Numbers) -> None:
        self.block, self.rows, self.since, self.until = block, rows, since, until
        start, self.measured = self.numbers("start"), self.numbers("measured")
        self.start = np.maximum(start, since)
        self.held = np.maximum(0, np.fmin(self.numbers("finish"), until) - self.start)
        seen = np.maximum(0, np.minimum(self.measured, until) - self.start)
        self.slots, self.gpus = self.numbers("slots"), self.numbers("gpus")
        self.slot_time, self.gpu_time = self.slots * self.held, self.gpus * self.held
        #: The slot time that the job could have used, and the part of all of that.
        self.usable_time = self.numbers("usable") * seen
        length = self.measured - start
        self.even = np.divide(seen, length, out=(start >= since).astype(float), where=length > 0)
        #: The seconds for which the scheduler charges.
        self.charged = self.held.copy()
        self._apply_rates(start)

    def numbers(self, name: str) -> Numbers:
        return self.block.numbers(name)[self.rows]

    def flags(self, name: str) -> Mask:
        return self.block.flags(name)[self.rows]

    def _apply_rates(self, start: Numbers) -> None:
        """For the few attempts that were suspended or resized."""
        texts = self.block.texts("rates")
        if (uneven := texts.where(bool)) is None:
            return
        decoded = [text and _load_rates(text) for text in texts.words]
        for place in np.flatnonzero(uneven[self.rows]).tolist():
            rates = decoded[texts.codes[self.rows[place]]]
            since, until, measured = self.since[place], self.until[place], self.measured[place]
            slot_time = self.slot_time[place] = charged(rates, "slots", until, since)
            self.gpu_time[place] = charged(rates, "gpus", until, since)
            usable = self.usable_time[place] = charged(rates, "usable", min(measured, until), since)
            if usable is not None and (whole := charged(rates, "usable", measured, start[place])):
                self.even[place] = usable / whole
            if slot_time is not None and self.slots[place] > 0:
                self.charged[place] = slot_time / self.slots[place]

    def cpu_share(self) -> Numbers:
        """The part of each attempt's CPU time that lies in its piece, where that is known."""
        before, after = self.numbers("start") < self.since, self.measured > self.until
        share = np.where(before | after, np.nan, 1.0)
        if not (crossing := np.flatnonzero(before | after)).size:
            return share
        charted = crossing[~np.isnan(self.block.numbers("series_start")[self.rows[crossing]])]
        if not charted.size:
            return share
        rows = self.rows[charted]
        numbers, job = np.unique(self.block.numbers("number")[rows], return_inverse=True)
        steps, sizes = bodies.read_cpu_steps(self.block.db, numbers.astype(np.int64).tolist())
        used = np.concatenate([[0], steps.cumsum(dtype=np.float64)])
        first, size = (sizes.cumsum() - sizes)[job], sizes[job]
        began, step = (self.block.numbers(name)[rows] for name in ("series_start", "series_step"))

        def used_by(times: Numbers) -> Numbers:
            place = np.clip((times - began) / step, 0, size)
            index = np.minimum(place.astype(np.intp), size - 1)
            found: Numbers = used[first + index] + steps[first + index] * (place - index)
            return found

        since = np.where(before, self.since, -np.inf)[charted]
        until = np.where(after, self.until, np.inf)[charted]
        share[charted] = (used_by(until) - used_by(since)) / (used[first + size] - used[first])
        return share


def pieces(
    block: Block, rows: Indices, periods: Indices, edges: Numbers, *, names_gpus: bool
) -> Pieces:
    """Zero GPUs counts as known only with `names_gpus`, since some schedulers name none."""
    own = Clipped(block, rows, edges[periods], edges[periods + 1])
    numbers, slot_time, exact = own.numbers, own.slot_time, own.flags("cpu_is_exact")
    share, whole_cpu, peak_is_exact = (
        own.cpu_share(),
        numbers("cpu_time"),
        own.flags("peak_is_exact"),
    )
    split_evenly = np.isnan(share)
    share[split_evenly] = own.even[split_evenly]
    cpu_time, normalized = whole_cpu * share, numbers("normalized_cpu_time") * share
    spare_memory = np.maximum(0, numbers("memory_asked") - numbers("memory_need"))
    spare_time = np.maximum(0, numbers("wallclock_asked") - numbers("wallclock_need"))
    gpus_known = (own.gpus > 0) | (names_gpus & ~np.isnan(own.slots))
    figures = {
        "slot_time": slot_time,
        "cpu_time": cpu_time,
        "estimated_cpu_time": cpu_time * split_evenly,
        "normalized_cpu_time": normalized,
        "gpu_time": _only(gpus_known, own.gpu_time),
        "unmeasured_slot_time": slot_time * ~exact,
        "idle_slot_time": _only(exact, np.maximum(0, own.usable_time - cpu_time)),
        "idle_gpu_time": np.minimum(numbers("idle_gpu_time") * own.even, own.gpu_time),
        "unused_memory_time": _only(peak_is_exact, spare_memory * own.held),
        "unused_wallclock_time": _only(numbers("finish") <= own.until, own.slots * spare_time),
        "memory_time": numbers("memory") * own.charged,
        "billing_time": numbers("billing") * own.charged,
    }
    origin, scheduled = block.texts("origin"), own.flags("scheduled")

    def has_origin(*kinds: str) -> Mask:
        found = origin.among(kinds)
        return np.zeros(len(rows), np.bool_) if found is None else found[rows]

    marks = {
        "inexact_cpu": ~exact,
        "unrated": np.isnan(normalized) & ~np.isnan(cpu_time),
        "unknown_gpus": np.isnan(own.gpus),
        "unknown_peaks": np.isnan(figures["unused_memory_time"]),
        "unknown_memory": np.isnan(figures["memory_time"]) & scheduled,
        "unknown_billing": np.isnan(figures["billing_time"]) & scheduled,
        "has_origins": has_origin(*Origin),
    }
    counted = {
        "jobs": np.ones(len(rows), np.bool_),
        "unknown_slot_jobs": np.isnan(slot_time),
        "inherited_limit_jobs": has_origin(Origin.INHERITED),
        "default_limit_jobs": has_origin(Origin.EQUALS_DEFAULT),
    }
    return Pieces(rows, periods, own.start, own.held, figures, marks, counted)


def _only(known: Mask, values: Numbers) -> Numbers:
    return np.where(known, values, np.nan)
