"""Bounds the peak memory of a job's tasks on this host together, and marks what they may lack."""

import functools
import signal

from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, Folder
from drmon_agents.host.meters.cgroup_meter import CgroupMeter, Counters
from drmon_agents.host.meters.meter import IO_TOTALS, Meter
from drmon_agents.host.meters.peaks import Activity, Bounds, highest, in_whole_mebibytes, lowest
from drmon_agents.host.meters.remainder import first_task
from drmon_agents.host.processes.table import HostKills, ProcessTable
from drmon_schemas.enums import Total
from drmon_schemas.jobs import PROC_SOURCE

#: While one task is all of a job, the job's cgroup is read at only one update in this many.
#: So memory that is charged to no task reaches the bounds up to five minutes late.
READ_EVERY = 30


class JobBounds:
    def __init__(self, meters: list[Meter], table: ProcessTable, *, unbounded: bool) -> None:
        """Starts from the bounds in `meters`, which an earlier agent may have saved."""
        self._peak = max(meter.job_peak for meter in meters)
        self._ceiling = functools.reduce(highest, (meter.job_ceiling for meter in meters))
        #: Tasks have been missed that the job's present cgroup does not cover.
        self._unbounded = unbounded
        #: The host's OOM kills before the job, and at the last update.
        since = min(meter.membership.since for meter in meters)
        self._first_host_kills = table.vmstat_before(since).oom_kills
        self._host_kills: HostKills | None = None
        #: The job's cgroup, its key, and the number of updates before it is read again.
        self._cgroup: CgroupMeter | None = None
        self._cgroup_key, self._countdown = "", 0
        #: The ceiling from before that cgroup was made. An earlier one had a mark of its own.
        self._earlier_ceiling = 0
        #: What that cgroup held beyond the live tasks: the batch system's memory, and tmpfs files.
        self._overhead = self._tmpfs = 0
        #: The part of the job's activity that is in no live task's totals.
        self._past = Activity()
        #: At the last update: the number of live tasks, and their OOM kills.
        self._tasks = self._kills = 0

    @property
    def ceiling(self) -> int | None:
        return None if self._unbounded else in_whole_mebibytes(self._ceiling)

    def update(
        self,
        live: list[Meter],
        ended: list[Meter],
        cgroup: Cgroup | None,
        table: ProcessTable,
        *,
        may_have_missed: bool,
        has_missed: bool,
    ) -> None:
        """Takes all of the job's meters, once they have been measured, and gives them the bounds.

        The flags say whether the job may have had, or has had, other tasks since the last update.
        """
        meters = live + ended
        # The sum of the tasks' ceilings holds only if each has one, and no task is missing.
        most, bounded, busy, last_peak = 0, not may_have_missed, 0, self._peak
        for meter in meters:
            if meter.peak_memory > self._peak:
                self._peak = meter.peak_memory
            if meter.interval_ceiling is None:
                bounded = False
            else:
                most += meter.interval_ceiling
            if not meter.idle:
                busy += 1
                self._past.gaps += not meter.io_known
        self._past.gaps += may_have_missed
        if ended or not table.host_kills or table.host_kills != self._host_kills:
            self._count_kills(meters, table, may_have_missed=may_have_missed)

        by_cgroup, tmpfs = None, self._tmpfs
        self._countdown -= 1
        if ended or busy > 1 or not bounded or self._countdown <= 0 or len(live) != self._tasks:
            self._countdown, self._tasks = READ_EVERY, len(live)
            if cgroup and cgroup.memory:
                by_cgroup = self._read_cgroup(cgroup.memory, live, meters, table)
        elif self._peak == last_peak and (self._ceiling is None or most + tmpfs <= self._ceiling):
            # The meters have the right bounds already, and their interval can go on.
            return
        if busy > 1:
            self._peak = max(self._peak, _held(live))
        by_tasks = most + max(tmpfs, self._tmpfs) if bounded else None
        if by_cgroup and self._cgroup:
            self._peak = max(self._peak, by_cgroup.least)
            by_mark = highest(self._cgroup.peak_charge, self._earlier_ceiling)
            since_last = lowest(by_tasks, by_cgroup.most)
            self._ceiling = lowest(highest(self._ceiling, since_last), by_mark)
        else:
            self._ceiling = highest(self._ceiling, by_tasks)
        if self._ceiling is not None and self._ceiling < self._peak:
            self._ceiling = self._peak

        for meter in ended:
            _add_activity(self._past, meter)
            self._kills -= meter.counters().oom_kills
            self._infer_oom_kill(meter)
        if may_have_missed:
            first_task(meters).floors |= self._floors(meters, cgroup, table, has_missed=has_missed)
        ceiling = self.ceiling
        for meter in meters:
            meter.job_peak, meter.job_ceiling = self._peak, ceiling
            meter.start_interval()

    def _count_kills(
        self, meters: list[Meter], table: ProcessTable, *, may_have_missed: bool
    ) -> None:
        """An OOM kill may show that the job reached its limit, so its cgroup is read at once."""
        kills, last = sum(meter.counters().oom_kills for meter in meters), self._cgroup
        if self._host_kills and self._host_kills[1] != table.vmstat.oom_kills:
            # v1 keeps no count for a task that was missed. Then a kill on the host, together with
            # a mark that reaches the limit only now, has to serve as the evidence.
            was_below = last and (last.peak_charge or 0) < (last.limit or 0)
            self._past.kills += bool(may_have_missed and was_below)
            self._countdown = 0
        if kills > self._kills:
            self._past.kills, self._countdown = self._past.kills + 1, 0
        self._kills, self._host_kills = kills, table.host_kills

    def _read_cgroup(
        self, folder: Folder, live: list[Meter], meters: list[Meter], table: ProcessTable
    ) -> Bounds | None:
        """The job cgroup's bounds since its last reading. If it has gone, the last exit's serve."""
        key = meters[0].task.job_cgroup_key
        if not self._cgroup or self._cgroup_key != key:
            if self._cgroup:
                self._unbounded |= self._ceiling is None
                self._earlier_ceiling = self._ceiling or 0
            start = table.vmstat_before(min(meter.membership.since for meter in meters))
            self._cgroup = CgroupMeter.since(start, Cgroup(processes=folder, memory=folder))
            self._cgroup_key = key
        job, fault_bytes = self._cgroup, table.proc.fault_bytes
        activity = replace(self._past, huge=table.vmstat.huge_bytes, dirtied=table.vmstat.dirtied)
        for meter in meters:
            _add_activity(activity, meter)
        after_kill = activity.kills != job.activity.kills
        if (after_kill or not job.memory) and folder.has("memory.stat"):
            job.limit = cgroupfs.read_limit(folder) or job.limit
        reading = cgroupfs.read_cgroup(
            job.cgroup, after_kill=after_kill, known_peak=job.peak_charge
        )
        bounds = job.update_memory(reading, activity, fault_bytes)
        if not bounds and all(meter.exited or meter.idle for meter in meters):
            exits = (end for meter in meters for end in meter.exits)
            last = max(exits, key=lambda end: end.time, default=None)
            at_exit = last.job_cgroup if last and (last.emptied or not last.cgroup) else None
            if at_exit and not job.is_outdated(at_exit):
                bounds = job.update_memory(at_exit, activity, fault_bytes)
        if not bounds or not (memory := job.memory):
            return None
        gauges = [meter.gauges for meter in live if meter.gauges]
        shared = sum(each.shared_memory or 0 for each in gauges)
        private = sum(each.memory or 0 for each in gauges) - shared
        overhead, self._overhead = self._overhead, max(0, memory.anonymous - private)
        self._tmpfs = max(0, memory.shared - shared)
        return Bounds(bounds.least - max(overhead, self._overhead), bounds.most)

    def _infer_oom_kill(self, meter: Meter) -> None:
        """v1 counts a kill only in the victim's cgroup, which may go before it can be read.

        The evidence is then a SIGKILL while the host counted a kill, in a job at its limit.
        """
        unread, job = Total.OOM_KILLS in meter.unread and meter.host_kills, self._cgroup
        killed = meter.wait_status == signal.SIGKILL and not meter.counters().oom_kills
        if unread and killed and job and job.limit and (job.peak_charge or 0) >= job.limit:
            meter.remainder += Counters(oom_kills=1)

    def _floors(
        self, meters: list[Meter], cgroup: Cgroup | None, table: ProcessTable, *, has_missed: bool
    ) -> set[str]:
        """The job's totals that lack the use of any task that was missed."""
        read_at_exit = any(meter.exited and meter.read_to_the_end for meter in meters)
        if not (cgroup and cgroup.cpu and (read_at_exit or cgroup.cpu.has("cgroup.procs"))):
            return {Total.CPU_TIME, Total.OOM_KILLS, *IO_TOTALS}
        if not has_missed:
            return set()
        # On v1 the missed task took its count of kills with it. A miss can come to light several
        # updates late, so any kill on the host since the job began may have been that task's.
        on_v1 = cgroup.memory and not cgroup.memory.unified
        if on_v1 and self._first_host_kills != table.vmstat.oom_kills:
            return {Total.OOM_KILLS, *IO_TOTALS}
        return set(IO_TOTALS)


def _add_activity(activity: Activity, meter: Meter) -> None:
    totals = meter.processes.totals
    activity.traffic += totals.traffic
    activity.written += totals.written - totals.dirtied
    activity.gaps += meter.gaps


def _held(live: list[Meter]) -> int:
    """The least that the tasks hold together. Cgroups count each page once; `/proc` may not."""
    private = apportioned = largest = 0
    for meter in live:
        if gauges := meter.gauges:
            shared = (gauges.shared_memory or 0) if meter.source == PROC_SOURCE else 0
            private += (gauges.memory or 0) - shared
            if gauges.apportioned:
                apportioned += shared
            elif shared > largest:
                largest = shared
    return private + max(apportioned, largest)
