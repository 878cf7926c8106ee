"""Slurm's half of the scheduler agent: which commands a poll runs."""

import asyncio
import pwd
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, PollError, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm import occupancy
from drmon_agents.systems.slurm.commands import squeue as array_reasons
from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.commands.cluster import TimeLimitsReader
from drmon_agents.systems.slurm.commands.details import DetailsReader
from drmon_agents.systems.slurm.commands.privacy import PrivacyReader
from drmon_agents.systems.slurm.directives import FORMS
from drmon_agents.systems.slurm.endings import steps
from drmon_agents.systems.slurm.endings.jobcomp import JobcompReader
from drmon_agents.systems.slurm.endings.sacct import SacctReader
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.parse import configuration, squeue
from drmon_agents.systems.slurm.parse.configuration import Configuration
from drmon_agents.systems.slurm.parse.defaults import parse_defaults
from drmon_agents.systems.slurm.parse.machines import Node, parse_nodes
from drmon_agents.systems.slurm.parse.partitions import parse_partitions
from drmon_agents.systems.slurm.parse.reservations import Reservation, parse_reservations
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory, IdRange, read_counters
from drmon_agents.systems.slurm.resources import OccurrenceTracker
from drmon_agents.systems.slurm.tracker import AttemptTracker, Listing, PollResult
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import Listed, ReservationState

T = TypeVar("T")


class SlurmScheduler:
    directives = FORMS
    #: The jobcomp file is not one: only a poll can tell which of its lines to believe.
    logs: Sequence[Log] = ()

    def __init__(
        self, client: Client, uid: int, settings: SchedulerSettings, saved: SavedState
    ) -> None:
        self._client = client
        self._uid = uid
        self._parser = squeue.Parser()
        self._details = DetailsReader(client)
        self._tracker = AttemptTracker(Redaction.of(settings), saved)
        self._occurrences = OccurrenceTracker(saved)
        self._sacct = SacctReader(client, saved)
        self._walls = TimeLimitsReader(client)
        self._privacy = PrivacyReader(client)
        self._jobcomp = JobcompReader(saved)
        self._activity: CounterHistory | None = None
        self._view: tuple[Configuration, frozenset[Listed]] | None = None

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """Its commands run one after another, and their number does not grow with the cluster."""
        began = time.time()
        earlier, hidden = self._view or await self._ask_view()
        activity = self._activity or CounterHistory(last=await read_counters(self._client))
        token = new_token()
        listing = await self._client.ask(*squeue.COMMAND, env=squeue.environment(token))
        rows = await asyncio.to_thread(self._parser.parse, listing, token, began)
        listed_at = time.time()
        rows = await array_reasons.separated(self._client, rows)
        counters = await read_counters(self._client)
        nodes = await self._show("node", parse_nodes)
        partitions = await self._listing("partition")
        queues = await _parsed("partition", partitions, parse_partitions)
        listed = await self._show("reservation", lambda text: parse_reservations(text, nodes or {}))
        # Slurm lists a reservation for a while after its end.
        reservations = {
            name: each
            for name, each in (listed or {}).items()
            if (each.info.reserved_end_time or began) >= began
        }
        # Where the nodes are hidden, `scontrol --details show job` crashes.
        telling = _telling_hosts(nodes or {}, reservations)
        allocations = await self._details.poll(rows, telling) if nodes else {}
        # What was hidden at either end of the poll may have been hidden during it.
        view = await self._ask_view()
        hidden |= view[1]
        answers = {Listed.MACHINES: nodes, Listed.QUEUES: queues, Listed.RESERVATIONS: listed}
        hidden |= {kind for kind, answer in answers.items() if answer is None}
        nodes, queues, complete = nodes or {}, queues or {}, Listed.JOBS not in hidden
        walls = await self._walls.current() if view[0].enforces_limits else None
        private = await self._privacy.current(view[0])

        # Nothing from here on fails, so what is remembered is what the daemon is told.
        self._view = view
        ids = IdRange(earlier.next_job_id, view[0].next_job_id)
        self._activity = activity = activity.then(counters, ids)
        site = self._tracker.site
        site.walls, site.nodes = walls, nodes
        site.memory_share = memory.enforced_share(view[0].given)
        site.counts_gpus = "gres/gpu" in view[0].given.get("AccountingStorageTRES", "")
        site.observe(parse_defaults(partitions or "", view[0].given), time.time())
        # Slurm rounds a job's end down to the second.
        kept_since = listed_at + 1 - min(earlier.min_job_age, view[0].min_job_age)
        poll = Listing(began, rows, allocations, nodes, queues, complete, kept_since, activity)
        update = await asyncio.to_thread(self._tracker.update, poll)
        infos = {name: each.info for name, each in reservations.items()}
        if complete:
            await self._fill_in(update, poll, view[0])
            placed = list(filter(occupancy.holds_slots, update.jobs.values()))
            queues = occupancy.with_use(queues, placed)
            infos = occupancy.with_outsiders(reservations, placed, allocations, nodes)
        if Listed.RESERVATIONS not in hidden:
            update.records += self._occurrences.update(infos, time.time())
        return Snapshot(
            time=began,
            jobs=update.jobs,
            unsettled=frozenset(update.unsettled),
            machines={name: node.info for name, node in nodes.items()},
            queues=queues,
            reservations=infos,
            hidden=hidden,
            restricted=configuration.restriction(hidden, _account(self._uid)),
            private=private,
            records=update.records,
            loads={
                name: node.load
                for name, node in nodes.items()
                if name in unwatched and node.load is not None
            },
        )

    async def _fill_in(self, update: PollResult, poll: Listing, settings: Configuration) -> None:
        """Add the ends that no poll saw. No user can forge the database's, so it is preferred."""
        if settings.has_database:
            await self._sacct.fill(self._tracker, update, poll, steps.gathering(settings.given))
        elif settings.jobcomp:
            await self._jobcomp.fill(settings.jobcomp, poll.activity.ids, self._tracker, update)
        else:
            for array_id in self._tracker.tasks.doubted:
                self._tracker.tasks.settle(array_id, None)

    async def _ask_view(self) -> tuple[Configuration, frozenset[Listed]]:
        """Under PrivateData the commands succeed, and show less."""
        settings = configuration.parse_configuration(
            await self._client.ask("scontrol", "show", "config")
        )
        trusted = not settings.private or settings.is_trusted(self._uid)
        if not trusted and settings.has_database:
            command = "scontrol", "show", "assoc_mgr", "flags=users", f"users={_account(self._uid)}"
            trusted = configuration.is_operator(await self._client.ask(*command), self._uid)
        return settings, frozenset() if trusted else settings.private

    async def _show(self, kind: str, parse: Callable[[str], dict[str, T]]) -> dict[str, T] | None:
        return await _parsed(kind, await self._listing(kind), parse)

    async def _listing(self, kind: str) -> str | None:
        """None if this account may not look."""
        output = await self._client.run("scontrol", "--all", "--oneliner", "show", kind)
        if output.status and "permission denied" in (output.stderr + output.stdout).lower():
            return None
        return output.checked()


async def _parsed(
    kind: str, text: str | None, parse: Callable[[str], dict[str, T]]
) -> dict[str, T] | None:
    if text is None:
        return None
    found = await asyncio.to_thread(parse, text)
    if not found and f"no {kind}s in the system" not in text.lower():
        raise PollError(f"scontrol show {kind} printed neither a {kind} nor that there is none")
    return found


def _telling_hosts(nodes: Mapping[str, Node], reservations: Mapping[str, Reservation]) -> set[str]:
    """Those on which it matters which cores or GPUs a job has."""
    hosts = {name for name, node in nodes.items() if "gpu" in node.gres}
    for each in reservations.values():
        if each.info.reservation_state is ReservationState.RUNNING:
            hosts.update(each.cores)
    return hosts


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
