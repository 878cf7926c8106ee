"""Keeps meters and remainders in the outbox's saved state, without a write for every sample."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import msgspec

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.remainder import Remainder
from drmon_schemas.reports import Report

log = logging.getLogger(__name__)

SAVE_EVERY = 60.0
#: Bytes. A peak that grew by more is saved at once; the kernel's counts wander by less.
PEAK_STEP = 2**17

T = TypeVar("T")
#: Writes records and changes to the saved state in one transaction. None deletes a key.
Commit = Callable[[Iterable[Report], Mapping[str, bytes | None]], None]


class _Unrepeatable(NamedTuple):
    """The parts of a meter that a restarted agent could not read again from live processes."""

    cpu_time: float
    peaks: int
    #: OOM kills, floors and the exit. No sample may show a change of these before it is saved.
    events: tuple[object, ...]


class SavedMeters(Generic[T]):
    """The entries whose keys begin with `prefix`. Each is a `kind` that holds one meter."""

    def __init__(
        self, prefix: str, kind: type[T], meter_of: Callable[[T], Meter], commit: Commit
    ) -> None:
        self._prefix, self._kind, self._meter_of, self._commit = prefix, kind, meter_of, commit
        self._saved: dict[str, _Unrepeatable | None] = {}
        self._saved_at = time.monotonic()

    def restore(self, state: Mapping[str, bytes], *, rebooted: bool) -> dict[str, T]:
        entries = {}
        for key, encoded in _with_prefix(self._prefix, state).items():
            self._saved[key] = None
            try:
                entries[key] = msgspec.json.decode(encoded, type=self._kind)
            except msgspec.DecodeError as error:
                log.warning("dropped the saved totals of %s: %s", key, error)
                continue
            if rebooted:
                self._meter_of(entries[key]).forget_processes()
        return entries

    def save(
        self,
        entries: Mapping[str, T],
        records: Iterable[Report] = (),
        *,
        everything: bool = False,
        others: Mapping[str, bytes | None] = {},
    ) -> None:
        """Commits `records` and `others` with the entries that are new, gone or worth a write."""
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            everything, self._saved_at = True, time.monotonic()
        changes = dict(others)
        for key in self._saved.keys() - entries.keys():
            changes[self._prefix + key] = None
            del self._saved[key]
        for key, entry in entries.items():
            meter, then = self._meter_of(entry), self._saved.get(key)
            cpu_time = meter.processes.departed.cpu / TICKS_PER_SECOND + meter.remainder.cpu_time
            peaks = meter.peak_memory + meter.job_peak
            own_kills = meter.cgroup_meter.oom_kills if meter.cgroup_meter else 0
            events = own_kills, meter.remainder.oom_kills, meter.floors, meter.exited
            if (
                everything
                or not then
                or cpu_time - then.cpu_time >= 1
                or peaks - then.peaks > PEAK_STEP
                or events != then.events
            ):
                changes[self._prefix + key] = msgspec.json.encode(entry)
                self._saved[key] = _Unrepeatable(cpu_time, peaks, events)
        self._commit(records, changes)


class SavedRemainders:
    """A job's remainder must be committed together with the end of any of its tasks."""

    _PREFIX = "pool/"

    def __init__(self) -> None:
        self._saved: dict[str, object] = {}

    def restore(self, state: Mapping[str, bytes], *, rebooted: bool) -> dict[str, Remainder]:
        remainders = {}
        for key, encoded in _with_prefix(self._PREFIX, state).items():
            self._saved[key] = None
            with contextlib.suppress(msgspec.DecodeError):
                remainders[key] = msgspec.json.decode(encoded, type=Remainder)
                remainders[key].countdown = 0
        return {} if rebooted else remainders

    def changes(self, remainders: Mapping[str, Remainder]) -> dict[str, bytes | None]:
        """What to commit. It counts as saved from then on."""
        changes: dict[str, bytes | None] = dict.fromkeys(self._saved.keys() - remainders.keys())
        # The other fields are read from the cgroups again after a restart.
        state: dict[str, object] = {
            key: (r.closed, r.past, r.past_overhead, r.ended_keys, sum(r.step_kills.values()))
            for key, r in remainders.items()
        }
        for key, remainder in remainders.items():
            if state[key] != self._saved.get(key):
                changes[key] = msgspec.json.encode(remainder)
        self._saved = state
        return {self._PREFIX + key: encoded for key, encoded in changes.items()}


def _with_prefix(prefix: str, state: Mapping[str, bytes]) -> dict[str, bytes]:
    return {key.removeprefix(prefix): each for key, each in state.items() if key.startswith(prefix)}
