"""Hands out what a job has used on this host and none of its tasks shows, each part once."""

from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Folder, Memory
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.meters.cgroup_meter import Counters
from drmon_agents.host.meters.meter import IO_TOTALS, SIGN_OF_MEMORY, Meter
from drmon_agents.host.node import JobCgroup
from drmon_agents.host.processes.table import HostKills, ProcessTable
from drmon_schemas.enums import Role, Total

#: Less CPU time than this may be the batch system's own work, or a difference of rounding.
LEAST_CPU_TIME = 0.05
#: A calm pool's CPU time is read at one sample in so many.
CPU_EVERY = 6
#: While its tasks account for all of that, its other files are read at one sample in so many, or
#: as often as the CPU time if a task could come and go unseen.
ALL_EVERY = 5 * CPU_EVERY


class JobTotals(Struct, gc=False):
    """A pool's own figures. Read before its tasks', they can only leave too little over."""

    cpu_time: float | None = None
    oom_kills: int | None = None


class Remainder(Struct, kw_only=True):
    #: What has been reported for tasks that have ended, or may have been.
    closed: Counters = field(default_factory=Counters)
    #: The keys of those that the batch system lists still.
    over: set[str] = set()
    #: By folder, counters that a parent does not add up or that are no task's, as last read.
    overheads: dict[str, float] = {}
    kills: dict[str, int] = {}
    throttled: dict[str, float] = {}
    #: The sums of those, for folders that have gone.
    past_overhead: float = 0.0
    past: Counters = field(default_factory=Counters)
    #: How many more samples may skip those, unless the number of the pool's parts changes.
    quiet: int = 0
    parts: int = 0
    #: How many children the pool's reaper had at the last sample.
    children: int = 0
    #: The host's, from before `kills` were last read.
    host_kills: HostKills | None = None
    #: By folder: the OOM kills of steps whose ranks share a memory cgroup, as handed out.
    step_kills: dict[str, int] = {}

    def read(self, pool: JobCgroup, table: ProcessTable, *, calm: bool) -> JobTotals | None:
        """None if it can wait. `calm`: no task of it has come or gone since the last sample.

        A reaper's counters move when it loses a child. A cgroup's CPU time outgrows its tasks'
        by that of processes that no sample saw.
        """
        if pool.reaper:
            before, self.children = self.children, len(table.children.get(pool.reaper[0], ()))
            calm = self.children == before
        elif table.kills != self.host_kills:
            calm = False
        if calm and self.quiet % CPU_EVERY and len(pool.parts) == self.parts:
            return None
        return read_totals(pool, table.proc)

    def settle(
        self,
        pool: JobCgroup,
        whole: JobTotals | None,
        live: list[Meter],
        ended: list[Meter],
        host_kills: HostKills | None,
        *,
        forgo: bool,
        watched: bool,
    ) -> bool:
        """True if it shows processes that no task has.

        `forgo` writes off their CPU time. `watched`: no task can have come and gone unseen.
        """
        self._charge_steps([*ended, *live], host_kills)
        if not watched:
            self.quiet %= CPU_EVERY
        if not ended and (whole is None or self._can_wait(pool, whole, live)):
            self.quiet -= 1
            return False
        whole, after_all = _at_the_end(pool, whole or JobTotals(), ended)
        claimed = self.closed
        for meter in ended:
            claimed += meter.counters()
        for meter in live:
            # A reaper shows nothing of a process that is still running.
            claimed += meter.counters() if pool.cgroup else meter.granted
        self.quiet, self.parts = ALL_EVERY - 1, len(pool.parts)
        unharmed = bool(live and not ended and host_kills and host_kills == self.host_kills)
        self._read_parts(pool, [*live, *ended], self.kills if unharmed else {})
        self.host_kills = host_kills
        left = self._left_over(whole, claimed)
        heir = min(live, key=precedence) if live else None
        # The ones whose last moments were not read. Any other has its final figures.
        cut_short = [meter for meter in ended if meter.is_cut_short()]
        if watched and pool.overheads and not cut_short:
            # Every task has been read, so this is what slurmstepds used after their last reading.
            self.past_overhead += left.cpu_time
            left = replace(left, cpu_time=0.0)
        unseen = left.cpu_time >= LEAST_CPU_TIME
        if live or ended:
            takers = cut_short or [min([*live, *ended], key=precedence)]
            if forgo:
                self.closed += Counters(cpu_time=left.cpu_time)
                takers[0].lacks |= {Total.CPU_TIME, *IO_TOTALS} if unseen else set()
            elif unseen or cut_short or (ended and not pool.overheads):
                _share_out(left.cpu_time, takers)
                takers[0].unattributed += left.cpu_time if unseen and not cut_short else 0
            if left.oom_kills or left.throttled_time > 1e-6:
                takers[0].granted += Counters(0.0, left.oom_kills, left.throttled_time)
        for meter in cut_short if after_all and not forgo else ():
            _cover(meter, whole)
        for meter in ended:
            self.closed += meter.counters()
        folder = pool.cgroup.memory if pool.cgroup else None
        memory = cgroupfs.read_memory(folder) if folder else None
        bequeathed = heir and memory and _bequeath(memory, live, heir)
        # A cgroup is removed a moment after its tasks have ended.
        if bequeathed or ended or left.throttled_time > 1e-6:
            self.quiet = 0
        return unseen and not cut_short

    def _charge_steps(self, meters: list[Meter], host_kills: HostKills | None) -> None:
        """Gives the OOM kills in a step's own cgroup to one of its ranks."""
        steps: dict[Folder, list[Meter]] = {}
        for meter in meters:
            if folder := meter.task.marks.step_memory:
                steps.setdefault(folder, []).append(meter)
        for folder, ranks in steps.items():
            counts = [end.step_kills or 0 for meter in ranks for end in meter.routine.exits]
            if not host_kills or host_kills != self.host_kills:
                counts.append(cgroupfs.read_oom_kills(folder) or 0)
            if (new := max(counts, default=0) - self.step_kills.get(folder.path, 0)) > 0:
                ranks[0].granted += Counters(oom_kills=new)
                self.step_kills[folder.path], self.quiet = max(counts), 0
                if not folder.unified:
                    self.kills[folder.path] = max(counts)

    def _can_wait(self, pool: JobCgroup, whole: JobTotals, live: list[Meter]) -> bool:
        """Whether its live tasks account for its own figures."""
        if not self.quiet or len(pool.parts) != self.parts:
            return False
        cpu_time, kills = self.closed.cpu_time + self.past_overhead, self.closed.oom_kills
        for meter in live:
            claimed = meter.counters() if pool.cgroup else meter.granted
            cpu_time += claimed.cpu_time
            kills += claimed.oom_kills
        left = (whole.cpu_time or 0.0) - cpu_time - sum(self.overheads.values())
        return left < LEAST_CPU_TIME and self._oom_kills(whole) <= kills

    def _oom_kills(self, whole: JobTotals) -> int:
        if whole.oom_kills is None:
            return self.past.oom_kills + sum(self.kills.values())
        return whole.oom_kills

    def _left_over(self, whole: JobTotals, claimed: Counters) -> Counters:
        return Counters(
            (whole.cpu_time or 0.0) - self.past_overhead - sum(self.overheads.values()),
            self._oom_kills(whole),
            self.past.throttled_time + sum(self.throttled.values()),
        ).beyond(claimed)

    def _read_parts(self, pool: JobCgroup, meters: list[Meter], known: Mapping[str, int]) -> None:
        """`known` are counts of OOM kills that cannot have risen."""
        overheads = {f.path: cgroupfs.read_cpu(f) or 0.0 for f in pool.overheads}
        kills, throttled = {}, {}
        for own in (meter.own for meter in meters if meter.own):
            if (memory := own.cgroup.memory) and not memory.unified:
                kills[memory.path] = own.oom_kills or 0
            if own.cgroup.throttling:
                throttled[own.cgroup.throttling.path] = own.throttled_time or 0.0
        for part in pool.parts:
            if (memory := part.memory) and not memory.unified and memory.path not in kills:
                # A count above 0 can still fall, with its cgroup.
                none = known.get(memory.path) == 0
                kills[memory.path] = 0 if none else cgroupfs.read_oom_kills(memory) or 0
            if part.throttling and part.throttling.path not in throttled:
                throttled[part.throttling.path] = cgroupfs.read_throttled(part.throttling) or 0.0
        self.past_overhead += _carry(self.overheads, overheads)
        self.past += Counters(
            0.0, round(_carry(self.kills, kills)), _carry(self.throttled, throttled)
        )
        self.overheads, self.kills, self.throttled = overheads, kills, throttled


def read_totals(pool: JobCgroup, proc: ProcFs) -> JobTotals:
    if not (cgroup := pool.cgroup):
        stat = proc.sampled_stat(pool.reaper[0]) if pool.reaper else None
        same = stat and pool.reaper and stat.start == pool.reaper[1]
        return JobTotals(stat.reaped_cpu / TICKS_PER_SECOND if stat and same else None)
    memory = cgroup.memory
    return JobTotals(
        cgroupfs.read_cpu(cgroup.cpu) if cgroup.cpu else None,
        cgroupfs.read_oom_kills(memory) if memory and memory.unified else None,
    )


def _at_the_end(pool: JobCgroup, whole: JobTotals, ended: list[Meter]) -> tuple[JobTotals, bool]:
    """Its figures, from an exit if it has gone since; and whether they are from after every end."""
    if whole.cpu_time is not None:
        return whole, True
    exits = sorted((end for meter in ended for end in meter.routine.exits), key=lambda e: e.time)
    for end in reversed(exits):
        if end.job and end.job.cpu_time is not None:
            unified = pool.cgroup and pool.cgroup.memory and pool.cgroup.memory.unified
            whole = JobTotals(end.job.cpu_time, end.job.oom_kills if unified else None)
        elif pool.reaper and end.reaped_cpu is not None:
            whole = JobTotals(end.reaped_cpu / TICKS_PER_SECOND)
        else:
            continue
        return whole, end is exits[-1] and all(meter.exited for meter in ended)
    return whole, False


def _cover(meter: Meter, whole: JobTotals) -> None:
    """What the task used after its last reading is in the pool's figures."""
    meter.missed, meter.cpu_known = meter.routine.collected[3], True
    meter.routine.unread.discard(Total.CPU_TIME)
    if whole.oom_kills is not None:
        meter.routine.unread.discard(Total.OOM_KILLS)


def _carry(before: Mapping[str, float], now: Mapping[str, float]) -> float:
    """What the counters have lost. One falls only because its cgroup has gone."""
    return sum(max(0, value - now.get(path, 0)) for path, value in before.items())


def precedence(meter: Meter) -> tuple[bool, bool, float, str]:
    task = meter.task
    return task.role is not Role.MASTER, not task.standby, task.start_time, task.task_id


def _share_out(cpu_time: float, takers: list[Meter]) -> None:
    weights = [meter.counters().cpu_time + 0.001 for meter in takers]
    for meter, weight in zip(takers, weights, strict=True):
        meter.granted += Counters(cpu_time=cpu_time * weight / sum(weights))


def _bequeath(whole: Memory, live: list[Meter], heir: Meter) -> bool:
    """Files in tmpfs and the page cache outlive the task that made them."""
    shared, cache = whole.shared, whole.cache
    for meter in live:
        if meter.present:
            shared -= meter.present.shared_memory or 0
            cache -= meter.present.cache_memory or 0
    # Less is the batch system's, or the lag between one cgroup's figures and its parent's.
    if max(shared, cache) < SIGN_OF_MEMORY:
        return False
    heir.inherit(max(0, shared), max(0, cache))
    return True
