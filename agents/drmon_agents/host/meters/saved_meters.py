"""Keeps meters in the outbox's notes, without a write to disk for every sample."""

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
Commit = Callable[[Iterable[Report], Mapping[str, bytes | None]], None]


class _Saved(NamedTuple):
    banked_cpu: float
    peaks: int
    #: What no sample may show before it is saved, since it could not be read again.
    lasting: tuple[object, ...]


class SavedMeters(Generic[T]):
    """The notes whose keys begin with `prefix`, each a `kind` that holds one meter."""

    def __init__(
        self, prefix: str, kind: type[T], meter_of: Callable[[T], Meter], commit: Commit
    ) -> None:
        self._prefix, self._kind, self._meter_of, self._commit = prefix, kind, meter_of, commit
        self._saved: dict[str, _Saved | None] = {}
        self._saved_at = time.monotonic()

    def restore(self, notes: Mapping[str, bytes], *, rebooted: bool) -> dict[str, T]:
        entries = {}
        for name, note in notes.items():
            if not name.startswith(self._prefix):
                continue
            key = name.removeprefix(self._prefix)
            self._saved[key] = None
            try:
                entries[key] = msgspec.json.decode(note, type=self._kind)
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
        """Commit the records and `others`, with the entries that are new, gone or worth a write."""
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            everything, self._saved_at = True, time.monotonic()
        notes: dict[str, bytes | None] = dict.fromkeys(self._saved.keys() - entries.keys())
        for key in notes:
            del self._saved[key]
        for key, entry in entries.items():
            meter = self._meter_of(entry)
            banked = meter.ledger.banked.cpu / TICKS_PER_SECOND + meter.granted.cpu_time
            kills, then = meter.counters().oom_kills, self._saved.get(key)
            lasting, peaks = (kills, meter.lacks, meter.exited), meter.peak_memory + meter.job_peak
            # The rest can be read from the live processes again; these cannot.
            if (
                everything
                or not then
                or banked - then.banked_cpu >= 1
                or peaks - then.peaks > PEAK_STEP
                or lasting != then.lasting
            ):
                notes[key] = msgspec.json.encode(entry)
                self._saved[key] = _Saved(banked, peaks, lasting)
        self._commit(records, {**others, **{self._prefix + k: note for k, note in notes.items()}})


class SavedRemainders:
    """The pools' accounts as notes. One must be committed with the end of any task in it."""

    _PREFIX = "pool/"

    def __init__(self) -> None:
        self._saved: dict[str, object] = {}

    def restore(self, notes: Mapping[str, bytes], *, rebooted: bool) -> dict[str, Remainder]:
        accounts = {}
        for name, note in notes.items():
            if name.startswith(self._PREFIX):
                key = name.removeprefix(self._PREFIX)
                self._saved[key] = None
                with contextlib.suppress(msgspec.DecodeError):
                    accounts[key] = msgspec.json.decode(note, type=Remainder)
                    accounts[key].quiet = 0
        return {} if rebooted else accounts

    def changes(self, accounts: Mapping[str, Remainder]) -> dict[str, bytes | None]:
        notes: dict[str, bytes | None] = dict.fromkeys(self._saved.keys() - accounts.keys())
        # The rest is read from the cgroups again.
        state: dict[str, object] = {
            key: (a.closed, a.past, a.past_overhead, a.over, sum(a.step_kills.values()))
            for key, a in accounts.items()
        }
        for key, account in accounts.items():
            if state[key] != self._saved.get(key):
                notes[key] = msgspec.json.encode(account)
        self._saved = state
        return {self._PREFIX + key: note for key, note in notes.items()}
