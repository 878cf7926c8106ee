"""Grid Engine's half of the scheduler agent: the commands of a poll, and the logs to follow."""

import asyncio
import functools
import time
from collections.abc import Collection

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Log, PollError, Snapshot
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.directives import DirectiveForms, SiteLimits
from drmon_agents.systems.gridengine.endings import UNOBSERVED
from drmon_agents.systems.gridengine.jobs.usage import SchedulerUsage, jobs_on
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import ReportingLog
from drmon_agents.systems.gridengine.logs.submissions import SubmissionLog
from drmon_agents.systems.gridengine.parse import accounting, limits, qrstat, qstat, reporting
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults
from drmon_agents.systems.gridengine.parse.details import Details, parse_details
from drmon_agents.systems.gridengine.readers.defaults import DefaultsReader
from drmon_agents.systems.gridengine.readers.holds import HoldsReader
from drmon_agents.systems.gridengine.readers.hosts import HostsReader
from drmon_agents.systems.gridengine.slots.resources import highest_limits
from drmon_agents.systems.gridengine.tracker import AttemptTracker, Poll
from drmon_agents.systems.gridengine.wording import WORDING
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
    wording = WORDING

    def __init__(self, cell: Cell, settings: SchedulerSettings, saved: SavedState) -> None:
        self._cell = cell
        self._client = Client(cell, settings.command_timeout)
        self._redaction = Redaction.of(settings)
        self._listing = qstat.ListingParser()
        self._hosts = HostsReader(self._client, cell)
        self._holds = HoldsReader(self._client)
        self._defaults = DefaultsReader(self._client, cell)
        self._tracker = AttemptTracker(saved, self._defaults.before_first_poll())
        self._cancellations = Cancellations(saved)
        self._reporting = ReportingLog(self._cancellations)
        self._submissions = SubmissionLog(cell)
        self._usage = SchedulerUsage(self._defaults.cpu_scaling)
        self._forms = DirectiveForms(SiteLimits(Defaults()))
        #: None until the first poll, because the forms depend on the cell's consumables.
        self.directives: list[DirectiveForm] | None = None
        self.logs: list[Log] = []
        for name in ("reporting", "reporting.jsonl"):
            lack, after = "deletions may go unexplained", self._cancellations.after_reporting
            self.logs.append(Log(cell.common / name, self._read_reporting, lack, finish=after))
        for name in ("accounting", "accounting.jsonl"):
            path, prepare = cell.common / name, self._submissions.refresh
            finish = functools.partial(self._cancellations.after_accounting, name)
            self.logs.append(Log(path, self._read_accounting, prepare=prepare, finish=finish))

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """The commands run one after another, and their number does not grow with the cell."""
        try:
            return await self._poll(unwatched)
        except PollError:
            # A qmaster that crashes loses the accounting lines that it had not yet written.
            self._cancellations.lines_lost()
            raise

    async def _poll(self, unwatched: Collection[str]) -> Snapshot:
        began = time.time()
        self._reporting.poll_begins()
        self._cancellations.poll_begins()
        rows = await self._client.parse(self._listing.parse, *_JOBS)
        instances = await self._client.parse(qstat.parse_instances, *_INSTANCES)
        need_usage = jobs_on(unwatched, instances.values())
        details = await self._details(self._tracker.details_wanted(rows, need_usage))
        holds = await self._holds.poll(rows)
        resources = await self._hosts.poll(instances)
        reservations = await self._reservations()
        defaults = await self._defaults.poll(instances, unwatched)
        await self._submissions.refresh()
        by_department = await asyncio.to_thread(self._cell.has_department_view)

        # No `await` from here on, since the saved state changes: see `Scheduler.poll`.
        cutoffs = {
            key: reservation.reserved_end_time - self._defaults.duration_offset
            for key, reservation in reservations.items()
            if reservation.reserved_end_time
        }
        jobs, unsettled = self._tracker.update(
            Poll(began, rows, instances, details, resources.machines, cutoffs, holds, defaults)
        )
        flush_time = self._defaults.flush_time
        self._cancellations.after_poll(jobs.values(), unsettled, time.time(), flush_time)
        site = SiteLimits(
            defaults=defaults,
            queues=highest_limits(instances.values()),
            memory=max((m.phys_memory or 0 for m in resources.machines.values()), default=None),
            reservations={
                key: cutoff - (reservations[key].reserved_start_time or 0)
                for key, cutoff in cutoffs.items()
            },
            rss_per_job=self._forms.site.rss_per_job
            or any(each and each.has_request_sets for each in details.values()),
        )
        if site != self._forms.site:
            self._forms = DirectiveForms(site)
        self.directives = self._forms.site_forms
        usage, ended_tasks = self._usage.update(unwatched, jobs.values(), details, began)
        reports = map(self._forms.apply, self._submissions.apply_to_poll(jobs.values()))
        return Snapshot(
            time=began,
            jobs={report.job_id: report for report in reports},
            unsettled=unsettled,
            machines=resources.machines,
            queues=resources.queues,
            reservations=reservations,
            private=frozenset([Private.JOBS] if by_department else []),
            records=ended_tasks + self._reporting.after_poll(jobs),
            usage=usage,
            loads={host: load for host, load in resources.loads.items() if host in unwatched},
        )

    def _read_reporting(self, text: str) -> list[Report]:
        line = reporting.parse_line(text)
        return self._reporting.read(line) if line else []

    def _read_accounting(self, text: str) -> list[Report]:
        if not (line := accounting.parse_line(text)):
            return []
        if line.array_task:
            self._cancellations.ran(line.number, line.owner, line.array_task)
        if line.pe_task and line.start_time is None:
            # After `qmod -rj`, a slave task's line comes late and blank. The daemon would take it
            # for a task of the next attempt.
            return []
        logged = UNOBSERVED if line.pe_task else self._reporting.observation(line)
        record = self._tracker.account(line, logged)
        job = record.job and self._forms.apply(self._submissions.apply(record.job))
        return [replace(record, job=job)]

    async def _details(self, numbers: list[str]) -> dict[str, Details | None]:
        if not numbers:
            return {}
        parse = functools.partial(parse_details, redaction=self._redaction)
        found = await self._client.parse(parse, "qstat", "-xml", "-j", ",".join(numbers))
        return {number: found.get(number) for number in numbers}

    async def _reservations(self) -> dict[str, ReservationInfo]:
        listed = await self._client.parse(qrstat.parse_reservations, *_RESERVATIONS)
        if not listed:
            return {}
        output = await self._client.run("qrstat", "-xml", "-ar", ",".join(listed))
        # `qrstat -ar` exits 1 if all the reservations have ended since they were listed.
        ended = "<ar_unknown>" in output.stdout
        return qrstat.parse_reservations(output.stdout if ended else output.checked())
