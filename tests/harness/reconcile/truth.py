"""An attempt's expected values, from its programs' reports and the scheduler's accounting."""

import math
from dataclasses import dataclass
from functools import cached_property

from tests.harness.reconcile import programs

MIB = 2**20
#: The allowance for each program and for the script's shell. It covers the launch, which a program
#: cannot report, and /proc's ticks.
CPU_PER_PROGRAM, MEMORY_PER_PROGRAM, IO_PER_PROGRAM = 0.03, 4 * MIB, MIB / 4
#: The daemon calls a peak exact when the host's bounds on it are this close.
PEAK = 16 * MIB
#: The accounting has whole seconds.
TICK = 1


@dataclass(frozen=True)
class Expected:
    """An expected value, and the range that is accepted."""

    value: float
    low: float
    high: float

    @classmethod
    def near(cls, value, below=0, above=None):
        return cls(value, value - below, value + (below if above is None else above))

    @classmethod
    def between(cls, first, last):
        return cls((first + last) / 2, min(first, last) - TICK, max(first, last) + TICK)

    def __add__(self, other):
        return Expected(self.value + other.value, self.low + other.low, self.high + other.high)

    def __sub__(self, other):
        return Expected(self.value - other.value, self.low - other.high, self.high - other.low)

    def __mul__(self, other):
        return Expected(
            self.value * other.value, max(0, self.low) * other.low, self.high * other.high
        )

    def __truediv__(self, other):
        high = self.high / other.low if other.low > 0 else math.inf
        return Expected(self.value / (other.value or math.nan), self.low / other.high, high)

    def or_nothing(self):
        return Expected(max(0, self.value), max(0, self.low), max(0, self.high))

    def __str__(self):
        return f"{self.value:.12g} ({self.low:.12g} to {self.high:.12g})"


NOTHING = Expected.near(0)


def total(all_expected):
    return sum(all_expected, NOTHING)


def cpu_time(runs):
    return Expected.near(programs.total(runs, "cpu"), CPU_PER_PROGRAM * (len(runs) + 1))


def peak_memory(runs):
    return Expected.near(
        programs.peak(runs), PEAK, MEMORY_PER_PROGRAM * (programs.overlap(runs) + 1)
    )


def io_bytes(runs, key):
    return Expected.near(programs.total(runs, key), IO_PER_PROGRAM * (len(runs) + 1))


def accounted_cpu_time(records, runs):
    """The accounting misses CPU time after a kill or a change of size."""
    whole = all(record.state in ("COMPLETED", "FAILED") for record in records)
    whole = whole and all(run[-1]["action"] == "ended" for run in runs)
    allowance = CPU_PER_PROGRAM * (len(runs) + 1)
    accounted = sum(record.cpu_time for record in records)
    return Expected.near(accounted, allowance, allowance if whole else math.inf)


class Attempt:
    """`accounting` is None for an attempt that Grid Engine rescheduled, and recorded as zeros."""

    def __init__(self, runs, accounting, entry, acts):
        self.runs, self.accounting, self.acts = runs, accounting, acts
        self.sizes = (accounting or entry.attempts[-1]).sizes
        self.steps = accounting.steps if accounting else {}
        first, last = programs.first_time(runs), programs.last_time(runs)
        if accounting:
            self.start = Expected.between(self.sizes[0].start, first)
            self.finish = Expected.between(self.sizes[-1].end + TICK, last)
            self.length = Expected.near(self.sizes[-1].end - self.sizes[0].start, TICK)
        else:
            self.start = Expected.between(acts["submit"][0], first)
            self.finish = Expected.between(acts["requeue_held"][1] + TICK, last)
            self.length = self.finish - self.start
        # A rescheduling overwrites the time of submission too.
        self.submitted = (
            Expected.near(entry.submitted, TICK)
            if accounting
            else Expected.between(*acts["submit"])
        )
        self.cpu_time, self.peak_memory = cpu_time(runs), peak_memory(runs)
        self.frees_slots = self.sizes[0].suspended is not None

    @cached_property
    def accounted_cpu_time(self):
        return accounted_cpu_time(self.sizes, self.runs) if self.accounting else self.cpu_time

    @cached_property
    def suspended_time(self):
        if "suspend" not in self.acts:
            return NOTHING
        if self.frees_slots:
            return Expected.near(self.sizes[0].suspended, TICK)
        # Grid Engine's accounting has no suspensions, so only polls date them.
        return Expected.between(*self.acts["resume"]) - Expected.between(*self.acts["suspend"])

    @property
    def run_time(self):
        return self.length - self.suspended_time

    @property
    def time_against_limit(self):
        return self.run_time if self.frees_slots else self.length

    @property
    def slot_time(self):
        if not self.accounting:
            return self.length * Expected.near(self.sizes[0].slots)
        return total(Expected.near(size.slot_time, size.slots * TICK) for size in self.sizes)

    @property
    def working_slot_time(self):
        """Slot time without suspensions, in which the job cannot use its slots."""
        if self.frees_slots:
            return self.slot_time
        return self.slot_time - self.suspended_time * Expected.near(self.sizes[0].slots)

    @property
    def unused_memory_time(self):
        """A suspended job keeps its memory."""
        return total(
            (Expected.near(size.memory or 0) - self.peak_memory).or_nothing() * length
            for size, length in zip(self.sizes, self.lengths, strict=True)
        )

    @property
    def lengths(self):
        """How long the attempt had each size."""
        if len(self.sizes) == 1:
            return [self.length]
        return [Expected.near(size.end - size.start, TICK) for size in self.sizes]


def attempts(logs, entry, acts):
    accounting = [None] * (len(logs) - len(entry.attempts)) + entry.attempts
    return [Attempt(*each, entry, acts) for each in zip(logs, accounting, strict=True)]
