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
#: Seconds between readings of the machine's facts, and between searches for a missing batch system.
REFRESH_EVERY = 180.0
#: The least time between two regular samples, however often one is requested.
MIN_GAP = 0.1
#: The key under which the boot id is saved.
_BOOT_KEY = "boot"
_MEMORY_TOTALS = re.compile(rb"(?:Mem|Swap)Total:.*")


async def serve(settings: HostSettings, find_node: NodeFinder, life: Life) -> None:
    node = await asyncio.to_thread(find_node, settings, ROOT)
    name = await asyncio.to_thread(machine_name, settings, node, ROOT)
    OPEN_FILES.enable()
    # The thread that reads exits has milliseconds, and must not spend them waiting for the GIL.
    sys.setswitchinterval(0.0005)
    timer, proc, loop = _Timer(settings.interval), ProcFs(ROOT), asyncio.get_running_loop()
    uplink = Uplink(settings, Sender(Kind.HOST, name), on_audience=timer.request_sample)
    extra = ExtraSamples(settings.interval, proc, timer.wakeup.set)
    exits = ExitWatcher(proc, lambda job_id: loop.call_soon_threadsafe(extra.on_exit, job_id))
    with contextlib.closing(extra.watcher), exits.running():
        async with uplink.open():
            request = timer.request_sample
            agent = _Agent(settings, find_node, name, node, uplink, request, extra, exits)
            async with listening(settings.state_path, agent.local.receive):
                log.info("watching %s every %g s", name, settings.interval)
                await agent.sample()
                life.ready()
                await timer.run(agent, extra, life)
            await agent.stop()


class _Timer:
    """Takes a regular sample at each interval or on request, and extra samples in between."""

    def __init__(self, interval: float) -> None:
        #: Set when a sample of either kind may be due sooner than it was.
        self.wakeup = asyncio.Event()
        self._interval, self._requested = interval, False

    def request_sample(self) -> None:
        self._requested = True
        self.wakeup.set()

    async def run(self, agent: "_Agent", extra: ExtraSamples, life: Life) -> None:
        """Returns when the service is told to stop."""
        sampled, gap = time.monotonic(), min(MIN_GAP, self._interval / 2)
        while True:
            due, extra_due = sampled + (gap if self._requested else self._interval), extra.due()
            if not await life.pause(min(due, extra_due) - time.monotonic(), self.wakeup):
                return
            if (now := time.monotonic()) >= due:
                self._requested = False
                await agent.sample()
                extra.charge(extra=False)
                sampled = time.monotonic()
            elif now >= extra_due:
                extra.charge(extra=False)
                await agent.extra_sample()
                extra.charge(extra=True)


class _Agent:
    def __init__(
        self,
        settings: HostSettings,
        find_node: NodeFinder,
        name: str,
        node: Node | None,
        uplink: Uplink,
        request_sample: Callable[[], None],
        extra: ExtraSamples,
        exits: ExitWatcher,
    ) -> None:
        self._settings, self._name, self._uplink = settings, name, uplink
        self._node, self._find_node = node, find_node
        self._request_sample, self._extra = request_sample, extra
        self._survey, self._began = Survey([], [], False), time.time()
        #: The jobs that had tasks in the last regular sample, and the jobs that it showed as idle.
        self._sent: set[str] = set()
        self._sent_idle: set[str] = set()
        self._table = ProcessTable(ProcFs(ROOT))
        state, boot = uplink.outbox.notes(), self._table.proc.boot_id().encode()
        rebooted = state.get(_BOOT_KEY) != boot
        self._saved_meters = SavedMeters("task/", Meter, lambda meter: meter, uplink.record)
        self._saved_remainders = SavedRemainders()
        self._tracker = TaskTracker(
            name,
            self._saved_meters.restore(state, rebooted=rebooted),
            self._saved_remainders.restore(state, rebooted=rebooted),
            state_lost=_BOOT_KEY not in state,
            exits=exits,
        )
        self.local = LocalJobs(
            name, settings.state_path, self._table, uplink.record, request_sample
        )
        self.local.restore(state, rebooted=rebooted)
        uplink.on_new_store = self.local.resend
        if rebooted:
            self._save()
            uplink.record([], {_BOOT_KEY: boot})
        self._gpus = GpuPoller(Gpus())
        self._machine: MachineInfo | None = None
        self._hardware: tuple[bytes, ...] = ()
        self._refreshed = -math.inf

    async def sample(self) -> None:
        """Measures every job, and sends the usage."""
        tracker, overdue = self._tracker, time.monotonic() - self._refreshed >= REFRESH_EVERY
        if overdue and self._machine and not (tracker.meters or tracker.idle_job_ids):
            await self._find_node_again()
        await self._measure(None, survey=True)
        OPEN_FILES.sweep()
        survey, load = self._survey, read_load(ROOT)
        await self._describe_machine(load, available=not survey.daemon_died, overdue=overdue)
        gpus = []
        if self._gpus:
            # A local job inside a batch job uses the GPUs that the batch job was given.
            gpus = await self._gpus.read(self.local.job_of_pid() | tracker.job_of_pid())
        usages = tracker.usage()
        self._sent = {usage.job_id for usage in usages}
        busy = {usage.job_id for usage in usages if usage.processes != 0}
        self._sent_idle = {*tracker.idle_job_ids, *self._sent} - busy
        self._uplink.sample(
            self._settings.interval,
            usages + self.local.usage(),
            idle_job_ids=tracker.idle_job_ids,
            traced_job_ids=[i for ids in survey.jobs for i in ids] if survey.exhaustive else None,
            loads={} if load is None else {self._name: load},
            gpus=gpus,
            watching_since=self._began,
        )

    async def extra_sample(self) -> None:
        """Measures the jobs in which a task has started or exited, or is young."""
        jobs, survey = self._extra.begin_extra()
        if not jobs and not survey:
            return
        ended = await self._measure(jobs, survey=survey)
        # A daemon that knows only a job's ended tasks would take the job to be over.
        unsent = {record.task.job_id for record in ended} - self._sent
        for meter in self._tracker.meters.values():
            task = meter.task
            # A sample that caught a job just before its script began has shown the job as idle.
            begun = task.job_id in self._sent_idle and task.role is Role.MASTER and meter.running
            if begun or (task.job_id in unsent and meter.is_reported()):
                self._request_sample()

    async def stop(self) -> None:
        """Measures once more, or the exits that the watcher has read would be lost."""
        await self._measure(None, survey=False)
        self._save()

    async def _measure(self, only: set[str] | None, *, survey: bool) -> list[TaskEnded]:
        extra, tracker = self._extra, self._tracker
        if only is None:
            extra.begin_regular()
        if survey and self._node:
            # A spool can be on a network file system, which may stall.
            self._survey = await asyncio.to_thread(self._node.survey)
        self._table.refresh()
        starts = extra.watcher.starts(self._survey)
        ended = tracker.update(self._survey, self._table, time.time(), starts, only)
        remainders = self._saved_remainders.changes(tracker.remainders)
        self._saved_meters.save(tracker.meters, [*tracker.missed, *ended], others=remainders)
        if only is None or not only.isdisjoint(self.local.job_ids()):
            self.local.update()
        meters = [*tracker.meters.values(), *(job.meter for job in self.local.jobs.values())]
        extra.plan(self._survey if self._node else None, meters, self._table.now)
        return ended

    def _save(self) -> None:
        remainders = self._saved_remainders.changes(self._tracker.remainders)
        self._saved_meters.save(self._tracker.meters, everything=True, others=remainders)
        self.local.save()

    async def _find_node_again(self) -> None:
        """The batch system's files may be mounted, or its daemon started, after the agent."""
        if node := await asyncio.to_thread(self._better_node):
            self._node = node
            name = await asyncio.to_thread(machine_name, self._settings, node, ROOT)
            if name != self._name:
                log.warning("the batch system calls this host %s; restart the agent", name)

    def _better_node(self) -> Node | None:
        if self._node and self._node.runs_here():
            return None
        node = self._find_node(self._settings, ROOT)
        return node if node and (not self._node or node.runs_here()) else None

    async def _describe_machine(
        self, load: float | None, *, available: bool, overdue: bool
    ) -> None:
        # The topology takes three files for each processor. These two show whether it has changed.
        hardware = (
            bytes_of(f"{ROOT}sys/devices/system/cpu/online"),
            *_MEMORY_TOTALS.findall(bytes_of(f"{ROOT}proc/meminfo")),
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
