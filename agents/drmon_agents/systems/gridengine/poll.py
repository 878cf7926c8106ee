"""Grid Engine's half of the scheduler agent: which commands a poll runs."""

import asyncio
import functools
import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, PollError, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.endings import NO_WITNESS
from drmon_agents.systems.gridengine.jobs.usage import Unwatched, jobs_on
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import History
from drmon_agents.systems.gridengine.logs.submissions import Originals
from drmon_agents.systems.gridengine.own_directives import Cluster, Speller, queue_limits
from drmon_agents.systems.gridengine.parse import accounting, limits, qrstat, qstat, reporting
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults
from drmon_agents.systems.gridengine.parse.details import Details, parse_details
from drmon_agents.systems.gridengine.parse.listings import Listings
from drmon_agents.systems.gridengine.readers.defaults import DefaultsReader
from drmon_agents.systems.gridengine.readers.holds import Holds
from drmon_agents.systems.gridengine.readers.hosts import Hosts
from drmon_agents.systems.gridengine.tracker import AttemptTracker, Poll
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Private
from drmon_schemas.reports import Report
from drmon_schemas.resources import ReservationInfo

# The states are spelled out, because an sge_qstat file may have other defaults.
_JOBS = ("qstat", "-xml", "-u", "*", "-s", "prs", "-r")
_RESOURCES = ",".join(dict.fromkeys(limits.NAMES + MEMORY_RESOURCES))
_INSTANCES = ("qstat", "-xml", "-u", "*", "-s", "rs", "-f", "-F", _RESOURCES)
_RESERVATIONS = ("qrstat", "-xml", "-u", "*")


class GridEngineScheduler:
    def __init__(self, cell: Cell, settings: SchedulerSettings, saved: SavedState) -> None:
        self._cell = cell
        self._client = Client(cell, settings.command_timeout)
        self._shown = Redaction.of(settings)
        self._listings = Listings()
        self._hosts = Hosts(self._client, cell)
        self._holds = Holds(self._client)
        self._reader = DefaultsReader(self._client, cell)
        self._tracker = AttemptTracker(saved, self._reader.before_first_poll())
        self._cancellations = Cancellations(saved)
        self._history = History(self._cancellations)
        self._history.note_requeued(self._cancellations.requeued())
        self._originals = Originals(cell)
        self._unwatched = Unwatched(self._reader.cpu_scaling)
        self._speller = Speller(Cluster(Defaults()))
        #: They depend on the cell's consumables, which only a poll shows.
        self.directives: list[DirectiveForm] | None = None
        self.logs = [
            *(
                Log(
                    cell.common / name,
                    self._read_reporting,
                    "deletions may go unexplained",
                    finish=lambda _: self._cancellations.after_reporting(),
                )
                for name in ("reporting", "reporting.jsonl")
            ),
            *(
                Log(
                    cell.common / name,
                    self._read_accounting,
                    prepare=self._originals.refresh,
                    finish=functools.partial(self._cancellations.after_accounting, name),
                )
                for name in ("accounting", "accounting.jsonl")
            ),
        ]

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """Its commands run one after another, and their number does not grow with the cell."""
        try:
            return await self._poll(unwatched)
        except PollError:
            # A qmaster that crashes takes its unwritten accounting lines with it.
            self._cancellations.lose_track()
            raise

    async def _poll(self, unwatched: Collection[str]) -> Snapshot:
        began = time.time()
        self._history.poll_begins()
        self._cancellations.poll_begins()
        rows = await self._client.parse(self._listings.parse, *_JOBS)
        instances = await self._client.parse(qstat.parse_instances, *_INSTANCES)
        measured = jobs_on(unwatched, instances.values())
        details = await self._details(self._tracker.details_wanted(rows, measured))
        holds = await self._holds.poll(rows)
        offer = await self._hosts.poll(instances)
        reservations = await self._reservations()
        defaults = await self._reader.poll(instances, unwatched)
        await self._originals.refresh()
        by_department = await asyncio.to_thread(self._cell.has_department_view)
        cutoffs = self._cutoffs(reservations)
        jobs, unsettled = self._tracker.update(
            Poll(
                time=began,
                rows=rows,
                instances=instances,
                details=details,
                hosts=offer.machines,
                cutoffs=cutoffs,
                holds=holds,
                defaults=defaults,
            )
        )
        self._cancellations.flush_time = self._reader.flush_time
        self._cancellations.after_poll(jobs.values(), unsettled, time.time())
        cluster = Cluster(
            defaults,
            queue_limits(instances.values()),
            max((machine.phys_memory or 0 for machine in offer.machines.values()), default=None),
            {k: end - (reservations[k].reserved_start_time or 0) for k, end in cutoffs.items()},
            self._speller.cluster.whole_rss
            or any(d and d.has_request_sets for d in details.values()),
        )
        if cluster != self._speller.cluster:
            self._speller = Speller(cluster)
        self.directives = self._speller.site
        usage, ended_tasks = self._unwatched.update(unwatched, jobs.values(), details, began)
        reports = map(self._speller.put_in, self._originals.complete_poll(jobs.values()))
        return Snapshot(
            time=began,
            jobs={report.job_id: report for report in reports},
            unsettled=unsettled,
            machines=offer.machines,
            queues=offer.queues,
            reservations=reservations,
            private=frozenset([Private.JOBS] if by_department else []),
            records=ended_tasks + self._history.after(jobs),
            usage=usage,
            loads={host: load for host, load in offer.loads.items() if host in unwatched},
        )

    def _read_reporting(self, text: str) -> list[Report]:
        line = reporting.parse_line(text)
        return self._history.read(line) if line else []

    def _read_accounting(self, text: str) -> list[Report]:
        if not (line := accounting.parse_line(text)):
            return []
        if line.array_task:
            self._cancellations.ran(line.number, line.owner, line.array_task)
        if line.pe_task and line.start_time is None:
            # After `qmod -rj` it comes late and blank, and would become a task of the next attempt.
            return []
        logged = NO_WITNESS if line.pe_task else self._history.witness(line)
        record = self._tracker.account(line, logged)
        job = record.job and self._speller.put_in(self._originals.complete(record.job))
        return [replace(record, job=job)]

    async def _details(self, numbers: list[str]) -> dict[str, Details | None]:
        if not numbers:
            return {}
        parse = functools.partial(parse_details, shown=self._shown)
        found = await self._client.parse(parse, "qstat", "-xml", "-j", ",".join(numbers))
        return {number: found.get(number) for number in numbers}

    async def _reservations(self) -> dict[str, ReservationInfo]:
        listed = await self._client.parse(qrstat.parse_reservations, *_RESERVATIONS)
        if not listed:
            return {}
        output = await self._client.run("qrstat", "-xml", "-ar", ",".join(listed))
        # It exits 1 if all of them have ended since.
        ended = "<ar_unknown>" in output.stdout
        return qrstat.parse_reservations(output.stdout if ended else output.checked())

    def _cutoffs(self, reservations: Mapping[str, ReservationInfo]) -> dict[str, float]:
        return {
            key: reservation.reserved_end_time - self._reader.duration_offset
            for key, reservation in reservations.items()
            if reservation.reserved_end_time
        }
