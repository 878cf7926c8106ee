"""Saves meters and remainders, which change in place at every sample, when that is worth a write.

Each class restores its `entries`, and their owner adds to those and removes from them.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.remainder import Remainder

log = logging.getLogger(__name__)

SAVE_EVERY = 120.0
#: Bytes. A peak that grew by more is saved at once; the kernel's counts wander by less.
PEAK_STEP = 2**17

T = TypeVar("T")


class SavedMeters(Generic[T]):
    """The entries whose keys begin with `prefix`. Each is a `kind` that holds one meter."""

    def __init__(
        self, saved: SavedState, prefix: str, kind: type[T], meter_of: Callable[[T], Meter]
    ) -> None:
        warn = partial(log.warning, "dropped the saved totals of %s: %s")
        self._table, self._meter_of = saved.table(prefix, json_codec(kind), warn), meter_of
        self.entries = dict(self._table)
        #: As last saved: the parts that a restarted agent could not read again from live processes.
        self._saved: dict[str, tuple[float, int, object]] = {}
        self._saved_at = time.monotonic()

    def mark_changed(self, key: str) -> None:
        """The entry has changed outside its meter, and goes into the next `save`."""
        self._saved.pop(key, None)

    def save(self, *, everything: bool = False) -> None:
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            everything, self._saved_at = True, time.monotonic()
        for key in self._table.keys() - self.entries.keys():
            self._table.write(key, None)
            self._saved.pop(key, None)
        for key, entry in self.entries.items():
            meter = self._meter_of(entry)
            cpu_time = meter.processes.departed.cpu / TICKS_PER_SECOND + meter.remainder.cpu_time
            peaks = meter.peak_memory + meter.job_peak
            own_kills = meter.cgroup_meter.oom_kills if meter.cgroup_meter else 0
            # No sample may show a change of these before it is saved.
            events = own_kills, meter.remainder.oom_kills, meter.floors, meter.exited
            old_cpu_time, old_peaks, old_events = self._saved.get(key, (0, 0, None))
            grown = cpu_time - old_cpu_time >= 1 or peaks - old_peaks > PEAK_STEP
            if everything or grown or events != old_events:
                self._table.write(key, entry)
                self._saved[key] = cpu_time, peaks, events


class SavedRemainders:
    def __init__(self, saved: SavedState) -> None:
        self._table = saved.table("pool/", json_codec(Remainder), lambda key, error: None)
        self.entries = dict(self._table)
        for remainder in self.entries.values():
            remainder.countdown = 0
        self._saved: dict[str, object] = {}

    def save(self) -> None:
        for key in self._table.keys() - self.entries.keys():
            self._table.write(key, None)
            self._saved.pop(key, None)
        for key, r in self.entries.items():
            # The other fields are read from the cgroups again after a restart.
            state = r.closed, r.past, r.past_overhead, r.ended_keys, sum(r.step_kills.values())
            if state != self._saved.get(key):
                self._table.write(key, r)
                self._saved[key] = state
