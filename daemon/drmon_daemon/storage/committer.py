"""The state and its store, kept in step: no receipt or event leaves before its commit."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.database import damaged
from drmon_bus.errors import FatalError
from drmon_daemon.gc_tuning import gc_paused
from drmon_daemon.state import accounts, announced
from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.imports.known import Needed
from drmon_daemon.state.jobs.lifecycle import is_same_job
from drmon_daemon.state.model import Job
from drmon_daemon.state.recovery import note_restore
from drmon_daemon.state.senders.ownership import aliases_in, job_ids_in
from drmon_daemon.storage.checkpoints import oldest
from drmon_daemon.storage.events import EventRow
from drmon_daemon.storage.migrations import Allow, finish_migration, make_shrinkable
from drmon_daemon.storage.persistence import commit_of, load_cluster, load_job
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.retention import Retention
from drmon_daemon.storage.store import Commit, Store
from drmon_schemas.reports import JobReport, Report
from drmon_schemas.topics import Topics

log = logging.getLogger(__name__)

T = TypeVar("T")

#: This many tasks can be saved without holding the event loop for long.
BIG_STEP = 3000
#: The last events stay in memory, so that a publisher that keeps up need not read them back.
RECENT_EVENTS = 200
#: SQLite's instructions between checks for a cancelled query: some milliseconds.
CANCEL_CHECK = 1_000_000
#: Seconds between steps of housekeeping: while there is more to do, and otherwise.
SHORT_REST, LONG_REST = 0.02, 5.0


class ReadThread:
    """A thread with its own connection, so that one kind of query cannot hold up another."""

    def __init__(self, store: Store) -> None:
        self._reader = store.reader()
        self._thread = ThreadPoolExecutor(1)

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Cancelling the call stops the query."""
        abandoned = threading.Event()

        def run() -> T:
            self._reader.abandoned = abandoned
            self._reader.connection.set_progress_handler(abandoned.is_set, CANCEL_CHECK)
            with self._reader.snapshot():
                return query(self._reader)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        finally:
            abandoned.set()

    def close(self) -> None:
        self._reader.abandoned.set()
        self._reader.connection.interrupt()
        self._thread.shutdown()
        self._reader.close()


class Committer:
    def __init__(
        self, store: Store, cluster: Cluster, topics: Topics, facts: dict[str, Any]
    ) -> None:
        self.cluster = cluster
        self.topics = topics
        #: The numbers of the last event in the store, and of the last that the broker took.
        self.committed = cluster.sequence
        self.published: int = facts.get("published", 0)
        self.saved_published = self.published
        #: Each is called after a commit.
        self.watchers: list[Callable[[Changes], None]] = []
        self.live, self.history, self.searches, self.reports = (ReadThread(store) for _ in range(4))
        #: When the store was last restored, and last restored on a host's evidence; or 0.
        self.restored: float = facts.get("restored", 0.0)
        self.restored_by_hosts: float = facts.get("restoredByHosts", 0.0)
        self._recent: deque[EventRow] = deque(maxlen=RECENT_EVENTS)
        self._store = store
        self._writer = ThreadPoolExecutor(1)
        self._committing = asyncio.Lock()
        #: After a failed commit, memory is ahead of the store for good, so every later one fails.
        self._failure: Exception | None = None

    async def write(self, action: Callable[[Store], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, action, self._store)

    async def save_fact(self, key: str, value: object) -> None:
        await self.write(lambda store: store.commit(Commit(facts={key: value})))

    async def recall(self, records: Sequence[Report | None]) -> None:
        """Bring back ended jobs that have left memory, because these records for them have come."""
        cluster, job_ids = self.cluster, job_ids_in(records)
        absent = {i for i in job_ids if not (job := cluster.newest(i)) or job.emptied}
        await self._recall(
            absent, {k: v for k, v in aliases_in(records).items() if v.job_id in absent}
        )
        # A task's array comes too, whether or not the record names it.
        jobs = (job for job_id in job_ids for job in cluster.jobs.with_id(job_id))
        orphans = (job for job in jobs if job.in_array and job.in_array not in cluster.jobs)
        array_ids = {job.report.array_job_id for job in orphans if job.report}
        await self._recall(list(filter(None, array_ids)), {})

    async def _recall(self, job_ids: Collection[str], aliases: dict[str, JobReport]) -> None:
        if not job_ids:
            return
        # A commit under way may hold a job's last change.
        async with self._committing:
            bodies = await self.live.read(
                lambda r: r.newest_jobs(job_ids) + r.imported_jobs([*job_ids, *aliases])
            )
        for job in map(load_job, bodies):
            report = aliases.get(job.job_id)
            if job.number in self.cluster.jobs or (report and not is_same_job(job, report)):
                continue
            job.job_id = report.job_id if report else job.job_id
            self.cluster.jobs.add(job, time.time())

    async def stored(self, needed: Needed) -> list[Job]:
        """The jobs that an import needs, once all changes so far are saved, less damaged ones."""
        await self.commit()
        found = []
        for body in await self.live.read(lambda reader: reader.jobs_for_import(needed)):
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                found.append(load_job(body))
        return found

    async def unpublished(self, limit: int) -> list[EventRow]:
        after, recent = self.published, self._recent
        while recent and recent[0].sequence <= after:
            recent.popleft()
        if recent and recent[0].sequence == after + 1:
            return list(recent)[:limit]
        return await self.live.read(lambda reader: reader.events(after, limit))

    async def commit(self, *, checkpoint: float = 0, save_published: bool = False) -> None:
        """Return once every change so far is on disk.

        Samples alone cause no write: `checkpoint` is how many tasks' samples to save as well.
        That, or `save_published`, writes `published` even if nothing else has changed.
        """
        # Changes that have been taken must be written, even if the caller is cancelled.
        await asyncio.shield(self._commit(checkpoint, save_published or checkpoint > 0))

    async def _commit(self, checkpoint: float, save_published: bool) -> None:
        async with self._committing:
            if self._failure:
                raise self._failure
            cluster = self.cluster
            changes = cluster.take_changes()
            changes.jobs |= {job.number: job for job in oldest(cluster.jobs.unsaved(), checkpoint)}
            if not changes and not (save_published and self.published != self.saved_published):
                return
            now = time.time()
            accounts.settle(cluster, changes, now)
            announced.settle(changes, now)
            commit = commit_of(cluster, changes, self.topics, now)
            commit.facts["published"] = self.saved_published = self.published
            try:
                await self.write(lambda store: store.commit(commit))
            except Exception as error:
                self._failure = error
                raise
            self.committed = commit.facts["sequence"]
            self._recent += commit.events
            for watcher in self.watchers:
                watcher(changes)

    async def restore(self, later_than: float, *, by_host: bool) -> None:
        """Treat the store, as it stands, as a restored backup. Nothing may be folded meanwhile."""
        await self.commit()
        cluster = self.cluster
        async with self._committing:
            facts = await self.write(lambda store: store.adopt_backup(later_than))
            cluster.store_id, cluster.jobs.last_number = facts["storeId"], facts["jobCount"]
            self.published = self.saved_published = facts["published"]
            self.restored = facts["restored"]
            self._recent.clear()
            note_restore(cluster, time.time())
        await self.commit()
        if by_host:
            self.restored_by_hosts = time.time()
            await self.save_fact("restoredByHosts", self.restored_by_hosts)

    def close(self) -> None:
        self._writer.shutdown()
        for thread in (self.live, self.history, self.searches, self.reports):
            thread.close()


async def keep_house(committer: Committer, settings: DaemonSettings) -> None:
    retention = Retention(settings)
    while True:
        more = await committer.write(lambda store: retention.step(store, committer.saved_published))
        await asyncio.sleep(SHORT_REST if more else LONG_REST)


@contextlib.contextmanager
def open_committer(
    settings: DaemonSettings, allow: Allow = lambda seconds: None
) -> Iterator[Committer]:
    retention = Retention(settings)
    with contextlib.ExitStack() as stack:
        if full := retention.release_reserve_if_full():
            # Refilled even if the start fails, or other programs would take the reserve's room.
            stack.callback(retention.refill_reserve, in_use=False)
        store = stack.enter_context(contextlib.closing(Store(settings.state_path)))
        try:
            with contextlib.closing(store.reader()) as reader, gc_paused():
                facts = reader.facts()
                # Topics are stored whole, and one cluster's jobs must not pass for another's.
                if facts.get("cluster", settings.cluster) != settings.cluster:
                    raise FatalError(
                        f"{store.path} belongs to the cluster {facts['cluster']!r}; "
                        f"give {settings.cluster!r} a --state-dir of its own"
                    )
                if full:
                    retention.make_room(store, facts.get("published", 0))
                finish_migration(store, allow)
                cluster = load_cluster(reader, settings.end_grace, time.time())
                # Adopted only after a first load, since an unreadable store must stay as it is.
                if facts.get("backup"):
                    store.adopt_backup()
                    facts = reader.facts()
                    cluster = load_cluster(reader, settings.end_grace, time.time())
                    note_restore(cluster, time.time())
                    log.info("the store is a backup; its new storeId is %s", cluster.store_id)
            make_shrinkable(store, retention.room(), allow)
            cluster.max_unknown_hosts = settings.max_unknown_hosts
            store.commit(Commit(facts={"cluster": settings.cluster}))
            committer = Committer(store, cluster, Topics(settings.cluster), facts)
            retention.refill_reserve()
            stack.callback(committer.close)
            yield committer
        except* (sqlite3.DatabaseError, msgspec.DecodeError) as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, sqlite3.OperationalError):
                raise FatalError(f"cannot read {store.path}: {first}") from None
            raise damaged(store.path, first) from None
