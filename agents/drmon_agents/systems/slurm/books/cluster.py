"""The cluster's own books: which it has, and how much of them the agent's account can vouch for."""

import asyncio
import time
from collections.abc import AsyncIterator

from drmon_agents.scheduler.books import BooksError, Slice, in_thread
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.books.database import DatabaseBooks
from drmon_agents.systems.slurm.books.jobcomp import JobcompBooks
from drmon_agents.systems.slurm.books.past_jobs import PastSite
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.commands.cluster import ClusterReader
from drmon_agents.systems.slurm.commands.squeue import JobLister
from drmon_agents.systems.slurm.endings.steps import accuracy_of
from drmon_agents.systems.slurm.parse import configuration
from drmon_agents.systems.slurm.parse.configuration import Configuration
from drmon_agents.systems.slurm.parse.partitions import defaults_of
from drmon_schemas.enums import Listed, Private

#: Seconds to wait before each look at whether the controller has sent the database all it has.
FLUSH_WAITS = (0.0, 1.0, 2.0, 4.0)


class ClusterBooks:
    def __init__(self, client: Client, uid: int) -> None:
        self._client, self._cluster = client, ClusterReader(client, uid)

    async def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        until = min(until, time.time())
        try:
            config = await self._cluster.config()
            if config.has_database:
                found = self._from_database(config, since, until)
            elif config.jobcomp:
                books = JobcompBooks(config.jobcomp, await self._site(config), (since, until))
                found = in_thread(books.slices())
            else:
                raise BooksError(
                    "Slurm keeps no record of ended jobs here: slurm.conf has neither "
                    "AccountingStorageType=accounting_storage/slurmdbd "
                    "nor JobCompType=jobcomp/filetxt"
                )
            async for each in found:
                yield each
        except PollError as error:
            raise BooksError(str(error)) from None

    async def _site(self, config: Configuration) -> PastSite:
        found = await self._cluster.resources(time.time())
        limits = await self._cluster.time_limits() if config.enforces_limits else None
        site = PastSite(counts_memory=defaults_of({}, config.given).counts_memory)
        site.update(config, found.partitions, found.nodes, limits)
        return site

    async def _from_database(
        self, config: Configuration, since: float, until: float
    ) -> AsyncIterator[Slice]:
        settings = await self._client.ask("sacctmgr", "show", "config")
        hidden, flushed = await self._restriction(config, settings), await self._is_flushed()
        kept_since = time.time() - configuration.database_retention(settings)
        remarks: tuple[str, ...] = (hidden,) if hidden else ()
        if since < kept_since:
            day = time.strftime("%F", time.localtime(kept_since))
            remarks += (f"PurgeJobAfter may have removed the records of jobs from before {day}",)
        books = DatabaseBooks(
            self._client,
            await self._site(config),
            accuracy_of(config.given),
            queued=await self._queued(),
            kept_since=kept_since,
        )
        async for jobs, read_from in books.slices(since, until):
            start = max(read_from, kept_since)
            covered = (start, until) if start < until and flushed and not hidden else None
            progress = min(1.0, max(0.0, until - read_from) / (until - since or 1))
            yield Slice(jobs, covered, progress, remarks)
            remarks = ()
        if not flushed:
            raise BooksError(
                "some jobs may be missing, since sdiag does not show an empty DBD Agent queue"
            )

    async def _restriction(self, config: Configuration, settings: str) -> str | None:
        """sacct then succeeds, and shows only the account's own jobs."""
        private = Private.JOBS in configuration.database_private_data(settings)
        if Listed.JOBS in config.private or (
            private and not await self._cluster.is_privileged(config)
        ):
            return configuration.restriction(frozenset({Listed.JOBS}), self._cluster.account)
        return None

    async def _is_flushed(self) -> bool:
        for wait in FLUSH_WAITS:
            await asyncio.sleep(wait)
            if (await self._cluster.counters()).flushed:
                return True
        return False

    async def _queued(self) -> set[str]:
        rows = (await JobLister(self._client).rows(time.time())).values()
        return {key for row in rows if not row.has_ended for key in (row.job_id, row.array_job_id)}
