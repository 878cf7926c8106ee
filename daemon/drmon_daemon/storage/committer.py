"""The state and its store, kept in step: nothing leaves the daemon before it is committed."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.database import damaged
from drmon_bus.errors import FatalError
from drmon_daemon.gc_tuning import held_off
from drmon_daemon.state import accounts
from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.recovery import note_restore
from drmon_daemon.storage.checkpoints import oldest
from drmon_daemon.storage.disk_space import Reserve
from drmon_daemon.storage.persistence import commit_of, load_cluster, load_job
from drmon_daemon.storage.retention import make_room
from drmon_daemon.storage.store import Commit, EventRow, Reader, Store
from drmon_schemas.topics import Topics

log = logging.getLogger(__name__)

T = TypeVar("T")

#: So many tasks can be saved without holding the event loop for long.
BIG_STEP = 3000
#: The last events stay in memory, so that a publisher that keeps up need not read them back.
RECENT_EVENTS = 200
#: SQLite's instructions between two looks at whether a query is still wanted: some milliseconds.
CANCEL_CHECK = 1_000_000


class Lane:
    """A thread with its own connection, so that one kind of query cannot hold up another."""

    def __init__(self, store: Store) -> None:
        self._reader = store.reader()
        self._thread = ThreadPoolExecutor(1)

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Cancelling it stops the query."""
        abandoned = threading.Event()

        def run() -> T:
            self._reader.connection.set_progress_handler(abandoned.is_set, CANCEL_CHECK)
            return query(self._reader)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        finally:
            abandoned.set()

    def close(self) -> None:
        self._reader.connection.interrupt()
        self._thread.shutdown()
        self._reader.close()


class Committer:
    def __init__(self, store: Store, cluster: Cluster, topics: Topics, published: int) -> None:
        self.cluster = cluster
        self.topics = topics
        #: The numbers of the last event in the store, and of the last that the broker took.
        self.committed = cluster.sequence
        self.published = self.saved_published = published
        #: Each is called after a commit.
        self.watchers: list[Callable[[Changes], None]] = []
        self.live, self.history, self.searches, self.reports = (Lane(store) for _ in range(4))
        #: When the store was made.
        self.began = 0.0
        #: When it was last restored, and when a host's word last caused that; or 0.
        self.restored = self.restored_by_hosts = 0.0
        self._recent: deque[EventRow] = deque(maxlen=RECENT_EVENTS)
        self._store = store
        self._writer = ThreadPoolExecutor(1)
        self._committing = asyncio.Lock()
        #: After a failed commit, memory is ahead of the store for good, so every later one fails.
        self._failure: Exception | None = None

    async def write(self, action: Callable[[Store], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, action, self._store)

    async def recall(self, job_ids: Collection[str]) -> None:
        """Bring back ended jobs that have left memory, because records for them have come."""
        cluster = self.cluster
        await self._recall([i for i in job_ids if not (job := cluster.newest(i)) or job.emptied])
        # A task's array comes too, whether or not the record names it.
        jobs = (job for job_id in job_ids for job in cluster.jobs.with_id(job_id))
        await self._recall(
            {
                job.report.array_job_id
                for job in jobs
                if job.in_array and job.in_array not in cluster.jobs
                if job.report and job.report.array_job_id
            }
        )

    async def _recall(self, job_ids: Collection[str]) -> None:
        if job_ids:
            # A commit under way may hold a job's last change.
            async with self._committing:
                bodies = await self.live.read(lambda reader: reader.newest_jobs(job_ids))
            for job in map(load_job, bodies):
                if job.number not in self.cluster.jobs:
                    self.cluster.jobs.add(job, time.time())

    async def unpublished(self, limit: int) -> list[EventRow]:
        after, recent = self.published, self._recent
        while recent and recent[0].sequence <= after:
            recent.popleft()
        if recent and recent[0].sequence == after + 1:
            return list(recent)[:limit]
        return await self.live.read(lambda reader: reader.events(after, limit))

    async def commit(self, *, checkpoint: float = 0, mark: bool = False) -> None:
        """Return once every change so far is on disk.

        `mark` also saves how far events are published. So does `checkpoint`, which is how many
        tasks that only samples have changed are to be saved too.
        """
        # Changes that have been taken must be written, even if the caller is cancelled.
        await asyncio.shield(self._commit(checkpoint, mark or checkpoint > 0))

    async def _commit(self, checkpoint: float, mark: bool) -> None:
        async with self._committing:
            if self._failure:
                raise self._failure
            cluster = self.cluster
            changes = cluster.take_changes()
            changes.jobs |= {job.number: job for job in oldest(cluster.jobs.unsaved(), checkpoint)}
            if not changes and not (mark and self.published != self.saved_published):
                return
            now = time.time()
            accounts.settle(cluster, changes, now)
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
        """Go on as if the store, as it stands, were a backup. Nothing may be folded meanwhile."""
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
            fact = Commit(facts={"restoredByHosts": self.restored_by_hosts})
            await self.write(lambda store: store.commit(fact))

    def close(self) -> None:
        self._writer.shutdown()
        for lane in (self.live, self.history, self.searches, self.reports):
            lane.close()


@contextlib.contextmanager
def open_committer(settings: DaemonSettings) -> Iterator[Committer]:
    reserve = Reserve(settings.state_path)
    with contextlib.ExitStack() as stack:
        if full := reserve.is_short():
            reserve.release()
            # Or other programs would take its room.
            stack.callback(reserve.refill, in_use=False)
        store = stack.enter_context(contextlib.closing(Store(settings.state_path)))
        try:
            with contextlib.closing(store.reader()) as reader, held_off():
                facts = reader.facts()
                # Topics are stored whole, and one cluster's jobs must not pass for another's.
                if facts.get("cluster", settings.cluster) != settings.cluster:
                    raise FatalError(
                        f"{store.path} belongs to the cluster {facts['cluster']!r}; "
                        f"give {settings.cluster!r} a --state-dir of its own"
                    )
                if full:
                    make_room(store, reserve, settings, facts.get("published", 0))
                store.finish_migration()
                cluster = load_cluster(reader, settings.end_grace, time.time())
                # Only now, since a store that cannot be loaded must stay as it is.
                if facts.get("backup"):
                    store.adopt_backup()
                    facts = reader.facts()
                    cluster = load_cluster(reader, settings.end_grace, time.time())
                    note_restore(cluster, time.time())
                    log.info("the store is a backup; its new storeId is %s", cluster.store_id)
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise _unreadable(store, error) from None
        cluster.max_unknown_hosts = settings.max_unknown_hosts
        store.commit(Commit(facts={"cluster": settings.cluster}))
        committer = Committer(store, cluster, Topics(settings.cluster), facts.get("published", 0))
        committer.began, committer.restored = facts["began"], facts.get("restored", 0.0)
        committer.restored_by_hosts = facts.get("restoredByHosts", 0.0)
        reserve.refill()
        with contextlib.closing(committer):
            try:
                yield committer
            except* (sqlite3.DatabaseError, msgspec.DecodeError) as errors:
                first: Exception = errors
                while isinstance(first, ExceptionGroup):
                    first = first.exceptions[0]
                raise _unreadable(store, first) from None


def _unreadable(store: Store, error: Exception) -> FatalError:
    if isinstance(error, sqlite3.OperationalError):
        return FatalError(f"cannot read {store.path}: {error}")
    return damaged(store.path, error)
