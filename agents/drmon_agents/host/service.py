"""The host agent's main loop."""

import asyncio
import contextlib
import logging
import math
import re
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import Codec, SavedState
from drmon_agents.delivery.uplink import Uplink
from drmon_agents.files import bytes_of
from drmon_agents.host.hardware.gpus import GpuPoller, Gpus
from drmon_agents.host.hardware.machine import machine_name, memory_used, read_load, read_machine
from drmon_agents.host.kernel.open_files import OPEN_FILES
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.local.jobs import LocalJobs
from drmon_agents.host.local.server import listening
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.node import Node, NodeFinder, Survey, user_name
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.rank_exits import RankExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.extra_samples import ExtraSamples
from drmon_agents.host.tracking.strays import StrayFinder
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_bus.config.ratings import parse_rating
from drmon_bus.config.settings import HostSettings
from drmon_bus.service.lifecycle import Lifecycle
from drmon_schemas.activity import Strays
from drmon_schemas.enums import Role
from drmon_schemas.reports import PartEnded, Report, TaskEnded
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender

log = logging.getLogger(__name__)

ROOT = Path("/")
#: Seconds between readings of the machine's facts, and between searches for a missing batch system.
REFRESH_EVERY = 180.0
#: The least time between two regular samples, however often one is requested.
MIN_GAP = 0.1
_MEMORY_TOTALS = re.compile(rb"(?:Mem|Swap)Total:.*")


async def serve(settings: HostSettings, find_node: NodeFinder, life: Lifecycle) -> None:
    node = await asyncio.to_thread(find_node, settings, ROOT)
    name = await asyncio.to_thread(machine_name, settings, node, ROOT)
    OPEN_FILES.enable()
    # The thread that reads exits has milliseconds, and must not spend them waiting for the GIL.
    sys.setswitchinterval(0.0005)
    await _Agent(settings, find_node, name, node).run(life)


class _Agent:
    def __init__(
        self, settings: HostSettings, find_node: NodeFinder, name: str, node: Node | None
    ) -> None:
        self._settings, self._name, self._node, self._find_node = settings, name, node, find_node
        self._table = table = ProcessTable(ProcFs(ROOT))
        #: Set when a sample of either kind may be due sooner than it was.
        self._wakeup = asyncio.Event()
        self._requested = False
        self._uplink = Uplink(
            settings,
            Sender(Kind.HOST, name),
            on_reconnect=self._request_sample,
            on_new_store=lambda: self._local.resend(),
        )
        self._extra = ExtraSamples(settings.interval, table.proc, self._wakeup.set)
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
        self._exits = ExitWatcher(table.proc, lambda job_id: call_soon(self._extra.on_exit, job_id))
        # mpirun's ranks have a thread of their own, since their task ends just after they all do.
        self._rank_exits = RankExitWatcher(table.proc)
        self._saved = saved = SavedState(self._uplink.outbox.saved_state())
        boot, boot_id = saved.value("boot", Codec(str.encode, bytes.decode)), table.proc.boot_id()
        rebooted = boot.get() != boot_id
        self._tracker = TaskTracker(
            name,
            saved,
            rebooted=rebooted,
            state_lost=boot.get() is None,
            exits=self._exits,
            rank_exits=self._rank_exits,
        )
        self._local: LocalJobs = LocalJobs(
            name,
            settings.state_path,
            table,
            saved,
            self._record,
            self._request_sample,
            rebooted,
            self._rank_exits,
        )
        if rebooted:
            boot.put(boot_id)
            self._save_everything()
        self._survey, self._began = Survey([], [], False), time.time()
        #: The jobs that had tasks in the last regular sample, and the jobs that it showed as idle.
        self._sent: set[str] = set()
        self._sent_idle: set[str] = set()
        self._strays = StrayFinder(table)
        #: The names of the last sample's strays, by uid.
        self._users: dict[int, str] = {}
        self._gpus = GpuPoller(Gpus())
        self._machine: MachineInfo | None = None
        self._hardware: tuple[bytes, ...] = ()
        self._refreshed = -math.inf

    async def run(self, life: Lifecycle) -> None:
        with (
            contextlib.closing(self._extra.watcher),
            self._exits.running(),
            self._rank_exits.running(),
        ):
            async with self._uplink.open():
                async with listening(self._settings.state_path, self._local.receive):
                    log.info("watching %s every %g s", self._name, self._settings.interval)
                    await self._sample()
                    life.ready()
                    await self._sample_until_stopped(life)
                # Without one more reading, the exits that the watcher has read would be lost.
                await self._measure(None, survey=False)
                self._save_everything()

    async def _sample_until_stopped(self, life: Lifecycle) -> None:
        """Takes a regular sample at each interval or on request, and extra samples in between."""
        extra, interval = self._extra, self._settings.interval
        sampled, gap = time.monotonic(), min(MIN_GAP, interval / 2)
        while True:
            due, extra_due = sampled + (gap if self._requested else interval), extra.due()
            if not await life.pause(min(due, extra_due) - time.monotonic(), self._wakeup):
                return
            if (now := time.monotonic()) >= due:
                self._requested = False
                await self._sample()
                extra.charge(extra=False)
                sampled = time.monotonic()
            elif now >= extra_due:
                extra.charge(extra=False)
                await self._extra_sample()
                extra.charge(extra=True)

    def _request_sample(self) -> None:
        self._requested = True
        self._wakeup.set()

    async def _sample(self) -> None:
        tracker, overdue = self._tracker, time.monotonic() - self._refreshed >= REFRESH_EVERY
        if overdue and self._machine and not (tracker.meters or tracker.idle_job_ids):
            await asyncio.to_thread(self._find_node_again)
        await self._measure(None, survey=True)
        strays = await self._find_strays()
        OPEN_FILES.sweep()
        survey, load, meminfo = self._survey, read_load(ROOT), bytes_of(f"{ROOT}proc/meminfo")
        await self._describe_machine(load, meminfo, overdue=overdue)
        gpus = []
        if self._gpus.devices:
            # A local job inside a batch job uses the GPUs that the batch job was given.
            gpus = await self._gpus.read(self._local.job_of_pid() | tracker.job_of_pid())
        usages = tracker.usage()
        self._sent = {usage.job_id for usage in usages}
        busy = {usage.job_id for usage in usages if usage.processes != 0}
        self._sent_idle = {*tracker.idle_job_ids, *self._sent} - busy
        usages += self._local.usage()
        self._uplink.sample(
            self._settings.interval,
            [usage for usage in usages if not usage.part_of],
            parts=[usage for usage in usages if usage.part_of],
            idle_job_ids=tracker.idle_job_ids,
            traced_job_ids=[i for ids in survey.jobs for i in ids] if survey.exhaustive else None,
            loads={} if load is None else {self._name: load},
            gpus=gpus,
            watching_since=self._began,
            memory_used=memory_used(meminfo),
            strays=strays,
        )

    async def _find_strays(self) -> list[Strays] | None:
        self._strays.update(self._survey, self._meters())
        if (found := self._strays.by_uid) is None:
            return None
        # A name may have to come from a directory server.
        self._users = {
            uid: self._users.get(uid) or await asyncio.to_thread(user_name, uid) for uid in found
        }
        return [replace(strays, owner=self._users[uid]) for uid, strays in found.items()]

    def _meters(self) -> list[Meter]:
        return [*self._tracker.meters.values(), *(job.meter for job in self._local.jobs.values())]

    async def _extra_sample(self) -> None:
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

    async def _measure(self, only: set[str] | None, *, survey: bool) -> list[TaskEnded | PartEnded]:
        extra, tracker = self._extra, self._tracker
        if only is None:
            extra.begin_regular()
        if survey and self._node:
            # A spool can be on a network file system, which may stall.
            self._survey = await asyncio.to_thread(self._node.survey)
        self._table.refresh()
        starts = extra.watcher.starts(self._survey)
        ended = tracker.update(self._survey, self._table, time.time(), starts, only)
        self._record([*tracker.missed, *ended])
        local = self._local.jobs.values()
        if only is None or any(job.report.job_id in only for job in local):
            self._local.update()
        extra.plan(self._survey if self._node else None, self._meters(), self._table.now)
        return ended

    def _record(self, records: list[Report]) -> None:
        self._uplink.record(records, self._saved.take_changes())

    def _save_everything(self) -> None:
        self._tracker.save(everything=True)
        self._local.save([], everything=True)

    def _find_node_again(self) -> None:
        """The batch system's files may be mounted, or its daemon started, after the agent."""
        if self._node and self._node.runs_here():
            return
        node = self._find_node(self._settings, ROOT)
        if node and (not self._node or node.runs_here()):
            self._node = node
            if (name := machine_name(self._settings, node, ROOT)) != self._name:
                log.warning("the batch system calls this host %s; restart the agent", name)

    async def _describe_machine(self, load: float | None, meminfo: bytes, *, overdue: bool) -> None:
        available = not self._survey.daemon_died
        # The topology takes three files for each processor. These two show whether it has changed.
        hardware = (
            bytes_of(f"{ROOT}sys/devices/system/cpu/online"),
            *_MEMORY_TOTALS.findall(meminfo),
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
