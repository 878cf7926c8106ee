"""The host agent's main loop."""

import asyncio
import contextlib
import logging
import math
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.delivery.uplink import Uplink
from drmon_agents.files import bytes_of
from drmon_agents.host.hardware.gpu_poller import GpuPoller
from drmon_agents.host.hardware.gpus import Gpus
from drmon_agents.host.hardware.machine import machine_name, read_load, read_machine
from drmon_agents.host.kernel.open_files import OPEN_FILES
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.local.jobs import LocalJobs
from drmon_agents.host.local.server import listening
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.saved_meters import SavedMeters, SavedRemainders
from drmon_agents.host.node import Node, NodeFinder, Survey
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.extra_samples import ExtraSamples
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_bus.config.ratings import parse_rating
from drmon_bus.config.settings import HostSettings
from drmon_bus.service.lifecycle import Life
from drmon_schemas.enums import Role
from drmon_schemas.reports import TaskEnded
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender

log = logging.getLogger(__name__)

ROOT = Path("/")
#: How often the machine's facts are read and sent again, and a missing batch system looked for.
REFRESH_EVERY = 180.0
#: The least time between two samples, however often something asks for one.
MIN_GAP = 0.1
_BOOT_NOTE = "boot"
_TOTALS = re.compile(rb"(?:Mem|Swap)Total:.*")


async def serve(settings: HostSettings, find_node: NodeFinder, life: Life) -> None:
    node = await asyncio.to_thread(find_node, settings, ROOT)
    name = await asyncio.to_thread(machine_name, settings, node, ROOT)
    OPEN_FILES.enable()
    # The thread that reads exits has milliseconds, and must not spend them waiting for this one.
    sys.setswitchinterval(0.0005)
    pace, proc, loop = _Pace(settings.interval), ProcFs(ROOT), asyncio.get_running_loop()
    uplink = Uplink(settings, Sender(Kind.HOST, name), on_audience=pace.ask)
    extra = ExtraSamples(settings.interval, proc, pace.stir.set)
    exits = ExitWatcher(proc, lambda job_id: loop.call_soon_threadsafe(extra.note_exit, job_id))
    with contextlib.closing(extra), exits.running():
        async with uplink.open():
            agent = _Agent(settings, find_node, name, node, uplink, pace.ask, extra, exits)
            async with listening(settings.state_path, agent.local.hear):
                log.info("watching %s every %g s", name, settings.interval)
                await agent.sample()
                life.ready()
                await pace.keep(agent, extra, life)
            await agent.wind_up()


class _Pace:
    """Takes samples at their interval or when asked, and the lookout's looks in between."""

    def __init__(self, interval: float) -> None:
        #: Set when either may be due sooner than it was.
        self.stir = asyncio.Event()
        self._interval, self._asked = interval, False

    def ask(self) -> None:
        self._asked = True
        self.stir.set()

    async def keep(self, agent: "_Agent", extra: ExtraSamples, life: Life) -> None:
        """Until told to stop."""
        sampled, gap = time.monotonic(), min(MIN_GAP, self._interval / 2)
        while True:
            due = sampled + (gap if self._asked else self._interval)
            look, now = extra.due(), time.monotonic()
            if not await life.pause(min(due, look) - now, self.stir):
                return
            if (now := time.monotonic()) >= due:
                self._asked = False
                await agent.sample()
                extra.pay(for_look=False)
                sampled = time.monotonic()
            elif now >= look:
                extra.pay(for_look=False)
                await agent.look()
                extra.pay(for_look=True)


class _Agent:
    def __init__(
        self,
        settings: HostSettings,
        find_node: NodeFinder,
        name: str,
        node: Node | None,
        uplink: Uplink,
        ask_for_sample: Callable[[], None],
        extra: ExtraSamples,
        exits: ExitWatcher,
    ) -> None:
        self._find_node = find_node
        self._settings, self._name, self._node, self._uplink = settings, name, node, uplink
        self._ask_for_sample, self._extra = ask_for_sample, extra
        self._survey, self._began = Survey([], [], False), time.time()
        #: The jobs that had tasks in the last sample.
        self._told: set[str] = set()
        #: Those that it showed with no process.
        self._told_idle: set[str] = set()
        self._table = ProcessTable(ProcFs(ROOT))
        notes, boot = uplink.outbox.notes(), self._table.proc.boot_id().encode()
        rebooted = notes.get(_BOOT_NOTE) != boot
        self._saved_meters = SavedMeters("task/", Meter, lambda meter: meter, uplink.record)
        self._accounts = SavedRemainders()
        self._batch = TaskTracker(
            name,
            self._saved_meters.restore(notes, rebooted=rebooted),
            self._accounts.restore(notes, rebooted=rebooted),
            state_lost=_BOOT_NOTE not in notes,
            exits=exits,
        )
        self.local = LocalJobs(
            name, settings.state_path, self._table, uplink.record, ask_for_sample
        )
        self.local.restore(notes, rebooted=rebooted)
        uplink.on_new_store = self.local.resend
        if rebooted:
            self.save()
            uplink.record([], {_BOOT_NOTE: boot})
        self._gpus = GpuPoller(Gpus())
        self._machine: MachineInfo | None = None
        self._hardware: tuple[bytes, ...] = ()
        self._refreshed = -math.inf

    async def sample(self) -> None:
        overdue = time.monotonic() - self._refreshed >= REFRESH_EVERY
        if overdue and self._machine and not (self._batch.meters or self._batch.idle_job_ids):
            await self._look_for_node()
        await self._read(None, survey=True)
        survey = self._survey
        OPEN_FILES.sweep()
        load = read_load(ROOT)
        await self._describe_machine(load, available=not survey.daemon_died, overdue=overdue)
        gpus = []
        if self._gpus:
            # A local job inside a batch job uses the GPUs that the batch job was given.
            gpus = await self._gpus.read(self.local.job_of_pid() | self._batch.job_of_pid())
        usages = self._batch.usage()
        self._told = {usage.job_id for usage in usages}
        self._told_idle = {*self._batch.idle_job_ids, *self._told} - {
            usage.job_id for usage in usages if usage.processes != 0
        }
        self._uplink.sample(
            self._settings.interval,
            usages + self.local.usage(),
            idle_job_ids=self._batch.idle_job_ids,
            traced_job_ids=[i for ids in survey.jobs for i in ids] if survey.exhaustive else None,
            loads={} if load is None else {self._name: load},
            gpus=gpus,
            watching_since=self._began,
        )

    async def look(self) -> None:
        """Between samples: read the jobs in which a task has started or exited, or is young."""
        jobs, survey = self._extra.begin_look()
        if not jobs and not survey:
            return
        ended = await self._read(jobs, survey=survey)
        # From its ended tasks alone, the daemon would take a job to be over.
        untold = {record.task.job_id for record in ended} - self._told
        for meter in self._batch.meters.values():
            task, running = meter.task, meter.present and meter.present.processes
            # A sample that caught a job just before its script has shown it as idle.
            begun = task.job_id in self._told_idle and task.role is Role.MASTER and running
            if begun or (task.job_id in untold and meter.worth_showing()):
                self._ask_for_sample()

    async def wind_up(self) -> None:
        """Exits that have been read would be lost otherwise."""
        await self._read(None, survey=False)
        self.save()

    async def _read(self, only: set[str] | None, *, survey: bool) -> list[TaskEnded]:
        extra, batch = self._extra, self._batch
        if only is None:
            extra.begin_sample()
        if survey and self._node:
            # A spool can be on a network file system, which may stall.
            self._survey = await asyncio.to_thread(self._node.survey)
        local = only is None or not only.isdisjoint(self.local.job_ids())
        # A local job's wrapper must be looked for before its last words are.
        self._table.refresh(self._survey.roll, lazily=not (local and self.local.jobs))
        starts = extra.starts(self._survey)
        ended = batch.update(self._survey, self._table, time.time(), starts, only)
        accounts = self._accounts.changes(batch.accounts)
        self._saved_meters.save(batch.meters, [*batch.missed, *ended], others=accounts)
        if local:
            self.local.update()
        meters = [*batch.meters.values(), *(job.meter for job in self.local.jobs.values())]
        extra.plan(self._survey if self._node else None, meters, self._table.now)
        return ended

    def save(self) -> None:
        accounts = self._accounts.changes(self._batch.accounts)
        self._saved_meters.save(self._batch.meters, everything=True, others=accounts)
        self.local.save()

    async def _look_for_node(self) -> None:
        """The batch system's files may be mounted, or its daemon started, after the agent."""
        node = await asyncio.to_thread(_better_node, self._node, self._find_node, self._settings)
        if node:
            self._node = node
            name = await asyncio.to_thread(machine_name, self._settings, self._node, ROOT)
            if name != self._name:
                log.warning("the batch system calls this host %s; restart the agent", name)

    async def _describe_machine(
        self, load: float | None, *, available: bool, overdue: bool
    ) -> None:
        # Reading the topology takes three files for each processor, so this stands guard.
        hardware = (
            bytes_of(f"{ROOT}sys/devices/system/cpu/online"),
            *_TOTALS.findall(bytes_of(f"{ROOT}proc/meminfo")),
        )
        known = self._machine and (self._machine.available, self._machine.gpus, self._hardware)
        if overdue or known != (available, self._gpus.devices, hardware):
            self._machine = replace(
                read_machine(self._name, self._settings.slots, ROOT),
                available=available,
                rating=parse_rating(self._settings.rating),
                gpus=await self._gpus.describe(),
            )
            self._uplink.set_machine(replace(self._machine, load=load, update_time=time.time()))
            self._hardware, self._refreshed = hardware, time.monotonic()


def _better_node(
    current: Node | None, find_node: NodeFinder, settings: HostSettings
) -> Node | None:
    if current and current.runs_here():
        return None
    node = find_node(settings, ROOT)
    return node if node and (not current or node.runs_here()) else None
