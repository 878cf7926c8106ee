"""Takes batches of past jobs, one at a time between rounds of live work."""

import sqlite3
import time
from collections import Counter, deque

import msgspec

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.gc_tuning import gc_paused
from drmon_daemon.report import gaps
from drmon_daemon.state.cluster import Covered
from drmon_daemon.state.imports.batch import Import, InvalidJobError
from drmon_daemon.state.imports.known import Known, Outcome, needed_for
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.retention import DAY
from drmon_schemas.codec import InvalidMessageError
from drmon_schemas.history import MAX_BATCH_JOBS, HistoryBatch, HistoryReceipt, PastJob, Span
from drmon_schemas.topics import Sender

#: Further batches are dropped, and their senders send them again.
MAX_WAITING = 16
#: A batch waits for live messages for at most this many seconds, so that imports do end.
LONGEST_WAIT = 1.0
#: Well above what fits into the batches that drmon sends.
MAX_BATCH_RECORDS = 10_000
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_load_batch = msgspec.json.Decoder(HistoryBatch).decode
_load_job = msgspec.json.Decoder(PastJob).decode


class HistoryIntake:
    def __init__(self, committer: Committer, settings: DaemonSettings) -> None:
        self._committer, self._settings = committer, settings
        self._waiting: deque[tuple[Sender, HistoryBatch]] = deque()
        self._last_applied = 0.0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def receive(self, sender: Sender, payload: bytes) -> bool:
        """Return False if there is no room."""
        try:
            batch = _load_batch(payload)
        except _FAULTS as error:
            raise InvalidMessageError(str(error)) from None
        if len(batch.jobs) > MAX_BATCH_JOBS:
            raise InvalidMessageError(f"it has over {MAX_BATCH_JOBS} jobs")
        if any(batch.request == other.request for _, other in self._waiting):
            return True
        if room := len(self._waiting) < MAX_WAITING:
            self._waiting.append((sender, batch))
        return room

    def is_due(self, *, live_work: bool) -> bool:
        waited = time.monotonic() - self._last_applied >= LONGEST_WAIT
        return bool(self._waiting) and (waited or not live_work)

    async def apply_one(self) -> tuple[Sender, HistoryReceipt]:
        """Nothing else may be folded meanwhile. The changes are committed on return."""
        sender, batch = self._waiting.popleft()
        # A batch makes thousands of lists, which are all gone once it is saved.
        with gc_paused():
            return sender, await self._apply(sender, batch)

    async def _apply(self, sender: Sender, batch: HistoryBatch) -> HistoryReceipt:
        committer = self._committer
        jobs, invalid = [], []
        for raw in batch.jobs:
            try:
                jobs.append(_load_job(raw))
            except _FAULTS as error:
                invalid.append(str(error))
        try:
            if sum(len(job.records) for job in jobs) > MAX_BATCH_RECORDS:
                raise InvalidJobError(f"a batch has over {MAX_BATCH_RECORDS:,} records")
            stored = await committer.stored(needed_for(jobs))
        except (InvalidJobError, sqlite3.DatabaseError, msgspec.DecodeError) as error:
            # Damaged history must not stop the daemon.
            invalid, jobs, stored = [*invalid, *[str(error)] * len(jobs)], [], []
        now, cluster = time.time(), committer.cluster
        horizon = now - self._settings.history_days * DAY
        outcomes: Counter[Outcome] = Counter()
        adding = Import(Known(cluster, sender, stored, now, horizon))
        for job in jobs:
            try:
                outcomes[adding.add(job)] += 1
            except InvalidJobError as error:
                invalid.append(str(error))
        if invalid:
            cluster.losses["invalid"] += len(invalid)
            cluster.changes.notices.append(
                f"dropped an invalid past job from {sender}: {invalid[0]}"
            )
        elif batch.covered and (start := batch.covered[0]) < (stop := min(batch.covered[1], now)):
            cluster.changes.covered.append(Covered(start, stop, sender.name, now, horizon))
        await committer.commit()
        self._last_applied = time.monotonic()
        return HistoryReceipt(
            request=batch.request,
            store_id=cluster.store_id,
            added=outcomes[Outcome.ADDED],
            completed=outcomes[Outcome.COMPLETED],
            known=outcomes[Outcome.KNOWN],
            invalid=[text[:500] for text in invalid],
            wanted=[] if batch.jobs else await self._wanted(sender, now, horizon),
        )

    async def _wanted(self, sender: Sender, now: float, horizon: float) -> list[Span]:
        span = max(0.0, horizon, now - self._settings.backfill_days * DAY), now
        agents = [sender.name] if len(self._committer.cluster.schedulers) > 1 else []
        found = await self._committer.live.read(
            lambda r: gaps.missing(r, span, horizon, agents, [])
        )
        return gaps.wanted(found)
