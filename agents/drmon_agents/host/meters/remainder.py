"""Assigns a job cgroup's usage that no task accounts for to one of the job's tasks.

That remainder is the use of steps that no survey saw, and of tasks after their last reading.
"""

from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import CgroupReading, Folder, Memory
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.meters.cgroup_meter import Counters
from drmon_agents.host.meters.meter import IO_TOTALS, MIN_MEMORY_IN_USE, Meter
from drmon_agents.host.node import JobCgroup
from drmon_agents.host.processes.table import HostKills, ProcessTable
from drmon_schemas.enums import Role, Total

#: Seconds. A smaller remainder may be the batch system's own work, or a difference of rounding.
MIN_CPU_TIME = 0.05
#: Samples between readings of a steady job's CPU time, and between settlements of a job that has
#: no sign of a remainder. A settlement reads every cgroup of the job, and its memory.
#: So at the usual interval, CPU time outside the job's tasks shows up to a minute late. Files in
#: tmpfs that no task is charged for, and the first sign of a quota on a step, take up to five.
READ_EVERY, SETTLE_EVERY = 6, 30


class Remainder(Struct, kw_only=True):
    """For one `JobCgroup`. It is saved, so the encoded field names must not change."""

    #: The usage that has been reported, or may have been, for tasks that have ended.
    closed: Counters = field(default_factory=Counters)
    #: The keys of ended tasks that the batch system still lists.
    ended_keys: set[str] = field(default_factory=set, name="over")
    #: By folder, as last read: the batch system's own CPU time, and the two counters that a
    #: parent cgroup does not add up.
    overheads: dict[str, float] = {}
    kills: dict[str, int] = {}
    throttled: dict[str, float] = {}
    #: The sums of the same three for folders that have gone.
    past_overhead: float = 0.0
    past: Counters = field(default_factory=Counters)
    #: The number of samples until the next settlement.
    countdown: int = field(default=0, name="quiet")
    #: The number of samples since the job's totals were read.
    samples_unread: int = 0
    #: At the last settlement: the number of cgroups in the subtree, and the host's OOM kills.
    subtree_size: int = field(default=0, name="parts")
    host_kills: HostKills | None = None
    #: For a reaper that stands in for a cgroup: how many children it had at the last sample.
    children: int = 0
    #: By folder, for steps whose ranks share a memory cgroup: the OOM kills assigned so far.
    step_kills: dict[str, int] = {}

    def check_quota(self, job: JobCgroup) -> None:
        """For a job that is short of CPU time: brings a settlement on if its quota has held it."""
        folder = job.cgroup.throttling if job.cgroup else None
        if folder and (cgroupfs.read_throttled(folder) or 0) > self.throttled.get(folder.path, 0):
            self.countdown = 0

    def read(self, job: JobCgroup, table: ProcessTable, *, steady: bool) -> CgroupReading | None:
        """Call this before measuring the tasks, so that the remainder errs low.

        None means that there is nothing to settle yet.
        `steady`: no task of the job can have started or ended since the last sample.
        """
        self.countdown -= 1
        self.samples_unread += 1
        if job.reaper:
            # A reaper's counters move only when it loses a child.
            before, self.children = self.children, len(table.children(job.reaper[0]))
            steady = self.children == before
        elif table.host_kills != self.host_kills:
            steady = False
        if steady and self.samples_unread < READ_EVERY and not self._is_due(job):
            return None
        self.samples_unread = 0
        return read_totals(job, table.proc)

    def settle(
        self,
        job: JobCgroup,
        totals: CgroupReading | None,
        live: list[Meter],
        ended: list[Meter],
        host_kills: HostKills | None,
        *,
        write_off: bool,
        none_missed: bool,
    ) -> bool:
        """Assigns the remainder. True if that shows processes which belonged to no known task.

        `write_off`: an earlier agent may have reported the remaining CPU time already.
        `none_missed`: no task can have come and gone unseen since the last sample.
        """
        meters = ended + live
        self._assign_step_kills(meters, host_kills)
        if not none_missed:
            # A step that was missed may have left files in tmpfs, and used no CPU time to speak of.
            self.countdown = min(self.countdown, READ_EVERY - 1)
        if not ended and totals is None:
            return False
        if not ended and totals and not self._is_due(job):
            left = self._left_over(job, totals, live, [])
            if left.cpu_time < MIN_CPU_TIME and not left.oom_kills:
                return False
        totals, is_final = totals or CgroupReading(), True
        if totals.cpu_time is None:
            at_exit, is_final = _totals_at_exit(job, ended)
            totals = at_exit or totals
        same_kills = bool(live and not ended and host_kills and host_kills == self.host_kills)
        self._read_subtree(job, meters, self.kills if same_kills else {})
        self.countdown, self.subtree_size = SETTLE_EVERY, len(job.subtree)
        self.host_kills = host_kills
        left = self._left_over(job, totals, live, ended)
        cut_short = [meter for meter in ended if meter.is_cut_short()]
        if none_missed and job.overheads and not cut_short:
            # Every task has been read, so this is what slurmstepds used after their last reading.
            self.past_overhead += left.cpu_time
            left = replace(left, cpu_time=0.0)
        significant = left.cpu_time >= MIN_CPU_TIME
        if meters:
            takers = cut_short or [first_task(meters)]
            if write_off:
                self.closed += Counters(cpu_time=left.cpu_time)
                takers[0].floors |= {Total.CPU_TIME, *IO_TOTALS} if significant else set()
            elif significant or cut_short or (ended and not job.overheads):
                weights = [meter.counters().cpu_time + 0.001 for meter in takers]
                for meter, weight in zip(takers, weights, strict=True):
                    meter.remainder += Counters(cpu_time=left.cpu_time * weight / sum(weights))
                takers[0].unattributed += left.cpu_time if significant and not cut_short else 0
            if left.oom_kills or left.throttled_time > 1e-6:
                takers[0].remainder += replace(left, cpu_time=0.0)
        if is_final and not write_off:
            for meter in cut_short:
                meter.mark_complete(kills_too=totals.oom_kills is not None)
        for meter in ended:
            self.closed += meter.counters()
        folder = job.cgroup.memory if job.cgroup and live else None
        memory = cgroupfs.read_memory(folder) if folder else None
        # Memory is assigned for one sample, throttling goes on, and a task's cgroup is removed a
        # moment after its end. Each calls for another settlement at the next sample.
        if (memory and _assign_memory(memory, live)) or left.throttled_time > 1e-6 or ended:
            self.countdown = 0
        return significant and not cut_short

    def _is_due(self, job: JobCgroup) -> bool:
        return self.countdown <= 0 or len(job.subtree) != self.subtree_size

    def _left_over(
        self, job: JobCgroup, totals: CgroupReading, live: list[Meter], ended: list[Meter]
    ) -> Counters:
        claimed = self.closed
        for meter in ended:
            claimed += meter.counters()
        for meter in live:
            # A reaper's counters have nothing of a process that is still running.
            claimed += meter.counters() if job.cgroup else meter.remainder
        kills = totals.oom_kills
        return Counters(
            (totals.cpu_time or 0.0) - self.past_overhead - sum(self.overheads.values()),
            self.past.oom_kills + sum(self.kills.values()) if kills is None else kills,
            self.past.throttled_time + sum(self.throttled.values()),
        ).beyond(claimed)

    def _assign_step_kills(self, meters: list[Meter], host_kills: HostKills | None) -> None:
        """Gives the OOM kills in a cgroup that a step's ranks share to one of those ranks."""
        steps: dict[Folder, list[Meter]] = {}
        for meter in meters:
            if folder := meter.task.selector.step_memory:
                steps.setdefault(folder, []).append(meter)
        for folder, ranks in steps.items():
            counts = [end.step_kills or 0 for meter in ranks for end in meter.exits]
            if not host_kills or host_kills != self.host_kills:
                counts.append(cgroupfs.read_oom_kills(folder) or 0)
            if (new := max(counts, default=0) - self.step_kills.get(folder.path, 0)) > 0:
                ranks[0].remainder += Counters(oom_kills=new)
                self.step_kills[folder.path], self.countdown = max(counts), 0
                if not folder.unified:
                    self.kills[folder.path] = max(counts)

    def _read_subtree(self, job: JobCgroup, meters: list[Meter], known: Mapping[str, int]) -> None:
        """`known` are counts of OOM kills that cannot have risen, by folder."""
        overheads = {f.path: cgroupfs.read_cpu(f) or 0.0 for f in job.overheads}
        kills, throttled = {}, {}
        for own in (meter.cgroup_meter for meter in meters if meter.cgroup_meter):
            if (memory := own.cgroup.memory) and not memory.unified:
                kills[memory.path] = own.oom_kills or 0
            if own.cgroup.throttling:
                throttled[own.cgroup.throttling.path] = own.throttled_time or 0.0
        for cgroup in job.subtree:
            if (memory := cgroup.memory) and not memory.unified and memory.path not in kills:
                # A count above 0 is read again all the same: it falls if its cgroup is removed.
                none = known.get(memory.path) == 0
                kills[memory.path] = 0 if none else cgroupfs.read_oom_kills(memory) or 0
            if cgroup.throttling and cgroup.throttling.path not in throttled:
                throttled[cgroup.throttling.path] = cgroupfs.read_throttled(cgroup.throttling) or 0
        self.past_overhead += _fall(self.overheads, overheads)
        self.past += Counters(
            0.0, round(_fall(self.kills, kills)), _fall(self.throttled, throttled)
        )
        self.overheads, self.kills, self.throttled = overheads, kills, throttled


def first_task(meters: list[Meter]) -> Meter:
    """The task that takes what is the whole job's: the script, a standby task, or the oldest."""

    def precedence(meter: Meter) -> tuple[bool, bool, float, str]:
        task = meter.task
        return task.role is not Role.MASTER, not task.standby, task.start_time, task.task_id

    return min(meters, key=precedence)


def read_totals(job: JobCgroup, proc: ProcFs) -> CgroupReading:
    if not (cgroup := job.cgroup):
        stat = proc.sampled_stat(job.reaper[0]) if job.reaper else None
        same = stat and job.reaper and stat.start == job.reaper[1]
        return CgroupReading(stat.reaped_cpu / TICKS_PER_SECOND if stat and same else None)
    memory = cgroup.memory
    cpu_time = cgroupfs.read_cpu(cgroup.cpu) if cgroup.cpu else None
    # On v1, a cgroup does not count the kills beneath it.
    kills = cgroupfs.read_oom_kills(memory) if memory and memory.unified else None
    return CgroupReading(cpu_time, oom_kills=kills)


def _totals_at_exit(job: JobCgroup, ended: list[Meter]) -> tuple[CgroupReading | None, bool]:
    """For a job whose cgroup has gone. Also tells if they are from after every task's end."""
    exits = sorted((end for meter in ended for end in meter.exits), key=lambda end: end.time)
    for end in reversed(exits):
        if (reading := end.job_cgroup) and reading.cpu_time is not None:
            unified = job.cgroup and job.cgroup.memory and job.cgroup.memory.unified
            totals = reading if unified else CgroupReading(reading.cpu_time)
        elif job.reaper and end.reaped_cpu is not None:
            totals = CgroupReading(end.reaped_cpu / TICKS_PER_SECOND)
        else:
            continue
        return totals, end is exits[-1] and all(meter.exited for meter in ended)
    return None, False


def _fall(before: Mapping[str, float], now: Mapping[str, float]) -> float:
    """How far counters have fallen in all. A counter falls only because its cgroup has gone."""
    return sum(max(0, value - now.get(path, 0)) for path, value in before.items())


def _assign_memory(job: Memory, live: list[Meter]) -> bool:
    """Files in tmpfs and page cache outlive the task that made them. True if there are some."""
    shared, cache = job.shared, job.cache
    for meter in live:
        if meter.gauges:
            shared -= meter.gauges.shared_memory or 0
            cache -= meter.gauges.cache_memory or 0
    if max(shared, cache) < MIN_MEMORY_IN_USE:
        return False
    first_task(live).add_job_memory(max(0, shared), max(0, cache))
    return True
