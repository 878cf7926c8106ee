"""One poll of Slurm: runs the commands, then updates the trackers and builds the snapshot."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm import resources
from drmon_agents.systems.slurm.arrays.cancellations import ArrayTracker
from drmon_agents.systems.slurm.commands import cluster
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.commands.details import DetailsReader
from drmon_agents.systems.slurm.commands.privacy import PrivacyReader, Visibility
from drmon_agents.systems.slurm.commands.squeue import JobLister
from drmon_agents.systems.slurm.directives import FORMS
from drmon_agents.systems.slurm.endings.history import History
from drmon_agents.systems.slurm.endings.jobcomp import JobcompReader
from drmon_agents.systems.slurm.endings.sacct import SacctReader
from drmon_agents.systems.slurm.parse.configuration import Configuration, restriction
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory, IdRange
from drmon_agents.systems.slurm.plans.site import Site
from drmon_agents.systems.slurm.tracker import AttemptTracker, Listing, PollResult
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import Listed, ReservationState


class _Answers(NamedTuple):
    """The parsed output of the commands that can fail a poll."""

    listing: Listing
    resources: cluster.Resources
    #: As of the end of the poll.
    visibility: Visibility
    #: The kinds that may have been hidden at some time during the poll.
    hidden: frozenset[Listed]


class SlurmScheduler:
    directives = FORMS
    #: The jobcomp file is not among these, because only a poll can tell which records to accept.
    logs: Sequence[Log] = ()

    def __init__(
        self, client: Client, uid: int, settings: SchedulerSettings, saved: SavedState
    ) -> None:
        self._client = client
        self._lister = JobLister(client)
        self._details = DetailsReader(client)
        self._time_limits = cluster.TimeLimitsReader(client)
        self._privacy = PrivacyReader(client, uid)
        self._site, self._arrays = Site(saved), ArrayTracker(saved)
        self._tracker = AttemptTracker(saved, self._site, self._arrays, Redaction.of(settings))
        self._occurrences = resources.OccurrenceTracker(saved)
        history = History(self._tracker, self._arrays, self._site)
        self._sacct = SacctReader(client, saved, history, self._tracker, self._arrays)
        self._jobcomp = JobcompReader(saved, history, self._tracker, self._arrays)
        #: From the last poll that succeeded.
        self._visibility: Visibility | None = None
        self._counters: CounterHistory | None = None

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """The commands run one after another, and their number does not grow with the cluster."""
        listing, found, visibility, hidden = await self._ask()

        # Nothing below raises PollError, so the daemon is told of every change to the saved state.
        self._visibility, self._counters, config = visibility, listing.counters, visibility.config
        time_limits = await self._time_limits.read() if config.enforces_limits else None
        private = await self._privacy.private_from_users(config)
        self._site.update(config, found.partitions, found.nodes, time_limits, time.time())
        result = await asyncio.to_thread(self._tracker.update, listing)
        queues = {name: each.info for name, each in found.partitions.items()}
        reservations = {name: each.info for name, each in found.reservations.items()}
        if listing.complete:
            await self._add_missed_ends(result, listing, config)
            placed = list(filter(resources.holds_slots, result.jobs.values()))
            queues = resources.with_used_slots(queues, placed)
            reservations = resources.with_outside_jobs(
                found.reservations, placed, listing.details, found.nodes
            )
        if Listed.RESERVATIONS not in hidden:
            result.records += self._occurrences.update(reservations, time.time())
        return Snapshot(
            time=listing.time,
            jobs=result.jobs,
            unsettled=frozenset(result.unsettled),
            machines={name: node.info for name, node in found.nodes.items()},
            queues=queues,
            reservations=reservations,
            hidden=hidden,
            restricted=restriction(hidden, self._privacy.account),
            private=private,
            records=result.records,
            loads={
                name: node.load
                for name, node in found.nodes.items()
                if name in unwatched and node.load is not None
            },
        )

    async def _ask(self) -> _Answers:
        """Changes no saved state, so that a failed command loses nothing."""
        began = time.time()
        before = self._visibility or await self._privacy.visibility()
        history = self._counters or CounterHistory(last=await cluster.read_counters(self._client))
        rows = await self._lister.rows(began)
        listed_at = time.time()
        counters = await cluster.read_counters(self._client)
        found = await cluster.read_resources(self._client, began)
        # Where the nodes are hidden, `scontrol --details show job` crashes.
        details = await self._details.read(rows, _detailed_hosts(found)) if found.nodes else {}
        after = await self._privacy.visibility()

        hidden = before.hidden | after.hidden | found.denied
        new_ids = IdRange(before.config.next_job_id, after.config.next_job_id)
        listing = Listing(
            time=began,
            rows=rows,
            details=details,
            complete=Listed.JOBS not in hidden,
            # The extra second is because Slurm rounds a job's end down.
            kept_since=listed_at + 1 - min(before.config.min_job_age, after.config.min_job_age),
            counters=history.advanced(counters, new_ids),
        )
        return _Answers(listing, found, after, hidden)

    async def _add_missed_ends(
        self, result: PollResult, listing: Listing, config: Configuration
    ) -> None:
        """The database is preferred, because no user can forge its records."""
        if config.has_database:
            await self._sacct.add_records(result, listing, config)
        elif config.jobcomp:
            await self._jobcomp.add_records(result, config.jobcomp, listing.counters.new_ids)
        else:
            for array_id in self._arrays.unresolved:
                self._arrays.resolve(array_id, None)


def _detailed_hosts(found: cluster.Resources) -> set[str]:
    """The hosts on which it matters which GPUs, or which reserved cores, a job has."""
    hosts = {name for name, node in found.nodes.items() if "gpu" in node.gres}
    for each in found.reservations.values():
        if each.info.reservation_state is ReservationState.RUNNING:
            hosts.update(each.cores)
    return hosts
