"""HTCondor's half of the scheduler agent: the collector, then every schedd that it names."""

import asyncio
import time
from collections.abc import Collection, Sequence

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, PollError, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.htcondor import saved_schedds
from drmon_agents.systems.htcondor.client import Client
from drmon_agents.systems.htcondor.directives import FORMS
from drmon_agents.systems.htcondor.parse import machines
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_agents.systems.htcondor.schedd import Schedd
from drmon_agents.systems.htcondor.tracker import Outcome
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import Listed
from drmon_schemas.reports import JobGone

SCHEDDS_AT_ONCE = 8
_SCHEDD_ATTRIBUTES = ("Name", "Machine", "MyAddress")


class HTCondorScheduler:
    directives = FORMS
    logs: Sequence[Log] = ()

    def __init__(self, settings: SchedulerSettings, saved: SavedState) -> None:
        self._client = Client(settings.command_timeout)
        self._shown = Redaction.of(settings)
        self._saved = saved_schedds.SavedSchedds(saved)
        self._schedds = {
            name: Schedd(name, self._client, head, entries)
            for name, head, entries in self._saved.load()
        }
        self._out_of_sight: frozenset[str] = frozenset()
        self._turns = asyncio.Semaphore(SCHEDDS_AT_ONCE)

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """It fails only if the collector does, or every schedd."""
        began = time.time()
        ads = await self._client.ads("condor_status", "-schedd", attributes=_SCHEDD_ATTRIBUTES)
        pool = Pool(await self._client.ads("condor_status", attributes=machines.ATTRIBUTES))
        listed = {name: ad for ad in ads if (name := ad.text("Name"))}
        for name in listed.keys() - self._schedds.keys():
            self._schedds[name] = Schedd(name, self._client, saved_schedds.Head(), {})
        schedds = sorted(self._schedds.values(), key=lambda schedd: schedd.name)
        alone = all(schedd.error for schedd in schedds)
        outcomes = await asyncio.gather(
            *(self._poll(s, listed.get(s.name), pool, unwatched, alone) for s in schedds)
        )
        if all(schedd.error for schedd in schedds):
            errors = [f"schedd {schedd.name}: {schedd.error}" for schedd in schedds]
            raise PollError(errors[0] if errors else "the collector knows no schedd")
        self._schedds = {schedd.name: schedd for schedd in schedds if not schedd.retired}
        kept = self._schedds.values()
        jobs = {key: job for schedd in kept for key, job in schedd.jobs().items()}
        before = self._out_of_sight
        unseen = self._out_of_sight = frozenset(key for s in kept for key in s.out_of_sight())
        # One listing that leaves them out makes them stale. Later polls only keep them from being
        # gone, since the other schedds' jobs could not leave while all count as hidden.
        newly = not unseen <= before
        gone = [JobGone(job_id=key) for key in sorted(before - unseen - jobs.keys())]
        for schedd in schedds:
            await asyncio.to_thread(schedd.save, self._saved)
        return Snapshot(
            time=began,
            jobs=jobs,
            # Whoever may read a schedd or the collector may read all of it.
            private=frozenset(),
            hidden=frozenset([Listed.JOBS] if newly else []),
            unsettled=frozenset() if newly else unseen,
            # Any schedd's jobs may match any machine of the pool.
            machines=pool.machines(list(self._schedds)),
            queues={schedd.name: schedd.queue() for schedd in kept},
            records=[*(record for outcome in outcomes for record in outcome.records), *gone],
            usage=[task for outcome in outcomes for task in outcome.usage],
            loads={name: load for name in unwatched if (load := pool.load(name)) is not None},
        )

    async def _poll(
        self, schedd: Schedd, ad: Ad | None, pool: Pool, unwatched: Collection[str], alone: bool
    ) -> Outcome:
        """`alone`: no schedd answers, so that waiting for this one holds up no other."""
        # condor_q asks the collector even when it is given an address.
        if not ad or not (address := ad.text("MyAddress")):
            schedd.fail("it is not in the collector")
        elif alone or time.monotonic() >= schedd.next_try:
            async with self._turns:
                reporter = Reporter(pool, self._shown, ad.text("Machine"))
                return await schedd.poll(address, reporter, unwatched)
        return Outcome([], [])
