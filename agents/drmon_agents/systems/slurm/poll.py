"""One poll of Slurm: runs the commands, then updates the trackers and builds the snapshot."""

import asyncio
import time
from collections.abc import Collection, Sequence

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm import resources
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.commands.cluster import ClusterReader, Resources
from drmon_agents.systems.slurm.commands.details import DetailsReader
from drmon_agents.systems.slurm.commands.squeue import JobLister
from drmon_agents.systems.slurm.directives import FORMS
from drmon_agents.systems.slurm.endings.jobcomp import JobcompReader
from drmon_agents.systems.slurm.endings.sacct import SacctReader
from drmon_agents.systems.slurm.parse.configuration import Configuration, restriction
from drmon_agents.systems.slurm.parse.partitions import queue_of
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory, IdRange
from drmon_agents.systems.slurm.tracker import AttemptTracker, Listing, PollResult
from drmon_agents.systems.slurm.wording import WORDING
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import Listed, ReservationState


class SlurmScheduler:
    directives = FORMS
    wording = WORDING
    #: The jobcomp file is not among these, because only a poll can tell which records to accept.
    logs: Sequence[Log] = ()

    def __init__(
        self, client: Client, uid: int, settings: SchedulerSettings, saved: SavedState
    ) -> None:
        self._cluster = ClusterReader(client, uid)
        self._lister = JobLister(client)
        self._details = DetailsReader(client)
        self._tracker = AttemptTracker(saved, Redaction.of(settings))
        self._occurrences = resources.OccurrenceTracker(saved)
        self._sacct = SacctReader(client, saved, self._tracker)
        self._jobcomp = JobcompReader(saved, self._tracker)
        #: From the last poll that succeeded.
        self._config: Configuration | None = None
        self._counters: CounterHistory | None = None

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """The commands run one after another, and their number does not grow with the cluster."""
        listing, found, config = await self._ask()

        # Nothing below raises PollError, so the daemon is told of every change to the saved state.
        self._config, self._counters = config, listing.counters
        time_limits = await self._cluster.time_limits() if config.enforces_limits else None
        private = await self._cluster.private_from_users(config)
        self._tracker.site.update(config, found.partitions, found.nodes, time_limits)
        result = await asyncio.to_thread(self._tracker.update, listing)
        queues = {name: queue_of(each) for name, each in found.partitions.items()}
        reservations = {name: each.info for name, each in found.reservations.items()}
        if listing.complete:
            await self._add_missed_ends(result, listing, config)
            placed = list(filter(resources.holds_slots, result.jobs.values()))
            resources.add_used_slots(queues, placed)
            resources.add_outside_jobs(found.reservations, placed, listing.details, found.nodes)
        if Listed.RESERVATIONS not in listing.hidden:
            result.records += self._occurrences.update(reservations, time.time())
        return Snapshot(
            time=listing.time,
            jobs=result.jobs,
            unsettled=frozenset(result.unsettled),
            machines={name: node.info for name, node in found.nodes.items()},
            queues=queues,
            reservations=reservations,
            hidden=listing.hidden,
            restricted=restriction(listing.hidden, self._cluster.account),
            private=private,
            records=result.records,
            loads={
                name: node.load
                for name, node in found.nodes.items()
                if name in unwatched and node.load is not None
            },
        )

    async def _ask(self) -> tuple[Listing, Resources, Configuration]:
        """Changes no saved state, so that a failed command loses nothing."""
        began = time.time()
        before = self._config or await self._cluster.config()
        history = self._counters or CounterHistory(last=await self._cluster.counters())
        rows = await self._lister.rows(began)
        listed_at = time.time()
        counters = await self._cluster.counters()
        found = await self._cluster.resources(began)
        # Where the nodes are hidden, `scontrol --details show job` crashes.
        details = await self._details.read(rows, _detailed_hosts(found)) if found.nodes else {}
        after = await self._cluster.config()
        new_ids = IdRange(before.next_job_id, after.next_job_id)
        listing = Listing(
            time=began,
            rows=rows,
            details=details,
            hidden=before.private | after.private | found.denied,
            # The extra second is because Slurm rounds a job's end down.
            kept_since=listed_at + 1 - min(before.min_job_age, after.min_job_age),
            counters=CounterHistory(history.second, history.last, counters, new_ids),
        )
        return listing, found, after

    async def _add_missed_ends(
        self, result: PollResult, listing: Listing, config: Configuration
    ) -> None:
        """The database is preferred, because no user can forge its records."""
        if config.has_database:
            await self._sacct.add_records(result, listing, config)
        elif config.jobcomp:
            new_ids = listing.counters.new_ids
            await asyncio.to_thread(self._jobcomp.add_records, result, config.jobcomp, new_ids)
        else:
            for array_id in self._tracker.arrays.unresolved:
                self._tracker.arrays.resolve(array_id, None)


def _detailed_hosts(found: Resources) -> set[str]:
    """The hosts on which it matters which GPUs, or which reserved cores, a job has."""
    hosts = {name for name, node in found.nodes.items() if "gpu" in node.gres}
    for each in found.reservations.values():
        if each.info.reservation_state is ReservationState.RUNNING:
            hosts.update(each.cores)
    return hosts
