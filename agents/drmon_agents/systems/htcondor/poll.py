"""Polls an HTCondor pool: the collector, then every schedd that it names."""

import asyncio
import time
from collections.abc import Collection, Sequence

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, PollError, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.htcondor.client import Client
from drmon_agents.systems.htcondor.directives import FORMS
from drmon_agents.systems.htcondor.parse import machines
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_agents.systems.htcondor.schedd import SavedSchedds, Schedd
from drmon_agents.systems.htcondor.tracker import ScheddUpdate
from drmon_agents.systems.htcondor.wording import WORDING
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import Listed
from drmon_schemas.reports import JobGone

SCHEDDS_AT_ONCE = 8
_SCHEDD_ATTRIBUTES = ("Name", "Machine", "MyAddress")


class HTCondorScheduler:
    directives = FORMS
    wording = WORDING
    logs: Sequence[Log] = ()

    def __init__(self, settings: SchedulerSettings, saved: SavedState) -> None:
        self._client = Client(settings.command_timeout)
        self._redaction = Redaction.of(settings)
        self._saved = SavedSchedds(saved)
        self._schedds = {n: Schedd(n, self._client, self._saved) for n in self._saved.states}
        self._stale: frozenset[str] = frozenset()
        self._concurrency = asyncio.Semaphore(SCHEDDS_AT_ONCE)

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """Fails only if the collector fails, or every schedd does."""
        began = time.time()
        ads = await self._client.ads("condor_status", "-schedd", attributes=_SCHEDD_ATTRIBUTES)
        pool = Pool(await self._client.ads("condor_status", attributes=machines.ATTRIBUTES))
        listed = {name: ad for ad in ads if (name := ad.text("Name"))}
        for name in listed.keys() - self._schedds.keys():
            self._schedds[name] = Schedd(name, self._client, self._saved)
        schedds = sorted(self._schedds.values(), key=lambda schedd: schedd.name)
        all_down = all(schedd.error for schedd in schedds)
        updates = await asyncio.gather(
            *(self._poll(s, listed.get(s.name), pool, unwatched, all_down) for s in schedds)
        )
        if all(schedd.error for schedd in schedds):
            errors = [f"schedd {schedd.name}: {schedd.error}" for schedd in schedds]
            raise PollError(errors[0] if errors else "the collector knows no schedd")
        self._schedds = {schedd.name: schedd for schedd in schedds if not schedd.retired}
        kept = self._schedds.values()
        jobs = {key: job for schedd in kept for key, job in schedd.jobs().items()}
        before = self._stale
        stale = self._stale = frozenset(key for s in kept for key in s.stale_job_ids())
        # A silent schedd's jobs become stale through one listing with jobs marked as hidden. Later
        # polls list them as unsettled instead, since `hidden` keeps every job from being gone.
        newly_stale = not stale <= before
        gone = [JobGone(job_id=key) for key in sorted(before - stale - jobs.keys())]
        for schedd in schedds:
            await asyncio.to_thread(schedd.save)
        return Snapshot(
            time=began,
            jobs=jobs,
            # HTCondor hides nothing: READ access to a schedd or the collector covers all its ads.
            private=frozenset(),
            hidden=frozenset([Listed.JOBS] if newly_stale else []),
            unsettled=frozenset() if newly_stale else stale,
            # Any schedd's jobs may match any machine of the pool.
            machines=pool.machines(list(self._schedds)),
            queues={schedd.name: schedd.queue() for schedd in kept},
            records=[*(record for update in updates for record in update.records), *gone],
            usage=[task for update in updates for task in update.usage],
            loads={name: load for name in unwatched if (load := pool.load(name)) is not None},
        )

    async def _poll(
        self, schedd: Schedd, ad: Ad | None, pool: Pool, unwatched: Collection[str], all_down: bool
    ) -> ScheddUpdate:
        """With `all_down`, the backoff is ignored: waiting for this schedd delays no other."""
        # condor_q asks the collector even when it is given an address.
        if not ad or not (address := ad.text("MyAddress")):
            schedd.fail("it is not in the collector")
        elif all_down or time.monotonic() >= schedd.next_try:
            async with self._concurrency:
                reporter = Reporter(pool, self._redaction, ad.text("Machine"))
                return await schedd.poll(address, reporter, unwatched)
        return ScheddUpdate([], [])
