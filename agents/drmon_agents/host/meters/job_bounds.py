"""What holds for a job's tasks on this host together: bounds on their peak, and what they lack."""

import signal
from collections import defaultdict
from collections.abc import Container, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.cgroup_meter import CgroupMeter, Counters
from drmon_agents.host.meters.meter import IO_TOTALS, Meter
from drmon_agents.host.meters.peaks import Activity, Bounds, highest, in_whole_mebibytes, lowest
from drmon_agents.host.meters.proc_memory import held_together
from drmon_agents.host.meters.remainder import precedence
from drmon_agents.host.node import JobCgroup
from drmon_agents.host.processes.table import ProcessTable
from drmon_schemas.enums import Role, Total
from drmon_schemas.jobs import PROC_SOURCE

#: While one task is all of a job, its own cgroup is read at one update in so many.
QUIET_UPDATES = 30
#: Ticks. A job that is first seen this young is taken to have had no other task yet. A start can
#: be out by a second, and an execd clears a task away only once a second.
NEWBORN = 5 * TICKS_PER_SECOND // 2
#: So many jobs that have left the host with no ceiling are remembered, in case they return.
REMEMBERED = 1000


class _Tally(Struct, kw_only=True):
    #: Those that were live at the last update.
    meters: list[Meter] = []
    peak: int = 0
    ceiling: int | None = 0
    #: Tasks of it have been missed that its present cgroup does not cover.
    unbounded: bool = False
    #: The job's own cgroup, with the key of its pool and the sum of its tasks' flows.
    whole: CgroupMeter | None = None
    pool: str = ""
    flows: Activity = field(default_factory=Activity)
    quiet: int = 0
    #: The ceiling from before that cgroup was made.
    earlier: int = 0
    #: What that cgroup held beyond the live tasks: the batch system's own, and files in tmpfs.
    overhead: int = 0
    bequest: int = 0
    #: The host's OOM kills before the job.
    first_kills: int | None = None
    #: OOM kills at the last update: the host's, and its live tasks'.
    host_kills: int | None = None
    kills: int = 0


class JobTallies:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}
        #: Those jobs, oldest first.
        self._unbounded: dict[str, None] = {}

    def update(
        self,
        live: list[Meter],
        ended: list[Meter],
        pools: Mapping[str, JobCgroup],
        table: ProcessTable,
        *,
        heard: Container[str] | None,
        missed: set[str],
        unseen: set[str],
    ) -> None:
        """A job that has a meter here has all of them here.

        `heard` and `missed` are as in `Sightings`; the first is null if no process has started.
        `unseen` are the pools that show processes of no task.
        """
        jobs: dict[str, list[Meter]] = defaultdict(list)
        gone: dict[str, list[Meter]] = defaultdict(list)
        for meter in live:
            jobs[meter.task.job_id].append(meter)
        for meter in ended:
            jobs.setdefault(meter.task.job_id, [])
            gone[meter.task.job_id].append(meter)
        for job_id, going in jobs.items():
            task, tally = (going or gone[job_id])[0].task, self._tallies.get(job_id)
            unsure = task.has_peers and heard is not None and job_id not in heard
            eventful = unsure or job_id in missed or job_id in gone
            if eventful or not tally or not _stands(tally, going, table):
                pool = pools.get(task.pool)
                meters = going + gone[job_id]
                if unsure and not tally and task.pool not in unseen:
                    earliest = max(table.now - NEWBORN, table.began)
                    unsure = any(meter.born < earliest for meter in meters)
                doubt = job_id in missed or unsure
                sure = job_id in missed or task.pool in unseen
                self._update(
                    going,
                    gone[job_id],
                    pool.cgroup if pool else None,
                    table,
                    doubt=doubt,
                    sure=sure,
                )

    def _update(
        self,
        going: list[Meter],
        gone: list[Meter],
        cgroup: Cgroup | None,
        table: ProcessTable,
        *,
        doubt: bool,
        sure: bool,
    ) -> None:
        """`doubt`: the job may have had other tasks since the last time. `sure`: it has."""
        meters = going + gone
        job_id = meters[0].task.job_id
        tally = self._tallies.get(job_id) or self._begin(job_id, meters, table)
        if job_id in self._unbounded:
            del self._unbounded[job_id]
            tally.unbounded = True
        _bound_peak(tally, going, gone, cgroup, table, doubt=doubt)
        for meter in gone:
            _infer_oom_kill(meter, tally.whole)
        if doubt:
            min(meters, key=precedence).lacks |= _lacks(tally, meters, cgroup, table, sure=sure)
        tally.host_kills, tally.meters = table.events.oom_kills, going
        ceiling = None if tally.unbounded else in_whole_mebibytes(tally.ceiling)
        for meter in meters:
            meter.job_peak, meter.job_ceiling = tally.peak, ceiling
        if not going and any(meter.task.role is Role.MASTER for meter in gone):
            # What comes next under its id is another attempt.
            del self._tallies[job_id]

    def keep(self, job_ids: set[str]) -> None:
        for job_id in self._tallies.keys() - job_ids:
            tally = self._tallies.pop(job_id)
            if tally.unbounded or tally.ceiling is None:
                self._unbounded[job_id] = None
        while len(self._unbounded) > REMEMBERED:
            del self._unbounded[next(iter(self._unbounded))]

    def _begin(self, job_id: str, meters: list[Meter], table: ProcessTable) -> _Tally:
        """Meters that were saved by an earlier agent bring what that knew."""
        events = table.events_before(min(meter.membership.since for meter in meters))
        tally = self._tallies[job_id] = _Tally(
            first_kills=events.oom_kills, host_kills=events.oom_kills
        )
        for meter in meters:
            tally.peak = max(tally.peak, meter.job_peak)
            tally.ceiling = highest(tally.ceiling, meter.job_ceiling)
        return tally


def _stands(tally: _Tally, live: list[Meter], table: ProcessTable) -> bool:
    """Whether the job has one busy task as before, and that has kept within the bounds."""
    if len(live) != len(tally.meters) or tally.host_kills != table.events.oom_kills:
        return False
    most, busy, ceiling = tally.bequest, 0, live[0].job_ceiling
    for meter, known in zip(live, tally.meters, strict=True):
        rise = meter.routine.rise
        if meter is not known or rise is None or meter.peak_memory > tally.peak:
            return False
        most += rise
        busy += not meter.idle
    tally.quiet -= 1
    if busy > 1 or tally.quiet <= 0 or (ceiling is not None and most > ceiling):
        return False
    for meter in live:
        meter.routine.rise = 0
    return True


def _infer_oom_kill(meter: Meter, whole: CgroupMeter | None) -> None:
    """v1's count goes with the victim's cgroup, which may have gone before it could be read.

    What is left is a SIGKILL while the host counted a kill, in a job that has reached its limit.
    """
    unread = Total.OOM_KILLS in meter.routine.unread and meter.routine.kills
    killed = meter.wait_status == signal.SIGKILL and not meter.counters().oom_kills
    if unread and killed and whole and whole.limit and (whole.peak_charge or 0) >= whole.limit:
        meter.granted += Counters(oom_kills=1)


def _lacks(
    tally: _Tally, meters: list[Meter], cgroup: Cgroup | None, table: ProcessTable, *, sure: bool
) -> set[str]:
    """What tasks that were never read take with them. `sure`: there have been some."""
    ends = any(meter.exited and meter.read_to_the_end for meter in meters)
    if not (cgroup and cgroup.cpu and (ends or cgroup.cpu.has("cgroup.procs"))):
        return {Total.CPU_TIME, Total.OOM_KILLS, *IO_TOTALS}
    lacks: set[str] = set(IO_TOTALS) if sure else set()
    # v1 counts a kill only in the victim's cgroup, which may be missed only some updates later.
    local = cgroup.memory and not cgroup.memory.unified
    if sure and local and tally.first_kills != table.events.oom_kills:
        lacks.add(Total.OOM_KILLS)
    return lacks


def _bound_peak(
    tally: _Tally,
    live: list[Meter],
    ended: list[Meter],
    cgroup: Cgroup | None,
    table: ProcessTable,
    *,
    doubt: bool,
) -> None:
    """`doubt`: the meters may not be all of the tasks that ran since the last time."""
    flows, parts, busy = tally.flows, 0, 0
    bounded, meters = not doubt, live + ended
    for meter in meters:
        routine, totals = meter.routine, meter.ledger.totals
        traffic, written = totals.traffic, totals.written - totals.dirtied
        before, routine.collected = routine.collected, (traffic, written, meter.gaps, meter.missed)
        flows.traffic += traffic - before[0]
        flows.written += written - before[1]
        flows.gaps += meter.gaps - before[2] + doubt + (not meter.io_known and not meter.idle)
        bounded = bounded and routine.rise is not None
        parts, routine.rise = parts + (routine.rise or 0), 0
        busy += not meter.idle
        if meter.peak_memory > tally.peak:
            tally.peak = meter.peak_memory
    whole, bequest = None, tally.bequest
    if tally.host_kills != table.events.oom_kills and cgroup and cgroup.memory:
        tally.quiet = 0
        # v1 has no count for a task that was not read. A mark that has just met the limit must do.
        below = tally.whole and (tally.whole.peak_charge or 0) < (tally.whole.limit or 0)
        flows.kills += bool(doubt and below)
    if (kills := sum(meter.counters().oom_kills for meter in meters)) > tally.kills:
        flows.kills, tally.quiet = flows.kills + 1, 0
    tally.kills = kills and sum(meter.counters().oom_kills for meter in live)
    tally.quiet -= 1
    if ended or busy > 1 or not bounded or tally.quiet <= 0 or len(live) != len(tally.meters):
        whole = _read_whole(tally, live, meters, cgroup, table) if cgroup else None
        tally.quiet = QUIET_UPDATES
    if busy > 1:
        tally.peak = max(tally.peak, _held(live))
    most = parts + max(bequest, tally.bequest) if bounded else None
    tally.ceiling = highest(tally.ceiling, lowest(most, whole.most if whole else None))
    if whole and tally.whole:
        tally.peak = max(tally.peak, whole.least)
        tally.ceiling = lowest(tally.ceiling, highest(tally.whole.peak_charge, tally.earlier))
    tally.ceiling = highest(tally.ceiling, tally.peak)
    for meter in meters:
        meter.routine.exits.clear()


def _held(live: list[Meter]) -> int:
    presents = [(meter.source == PROC_SOURCE, meter.present) for meter in live if meter.present]
    mapped = held_together([present for by_proc, present in presents if by_proc])
    return mapped + sum(present.memory or 0 for by_proc, present in presents if not by_proc)


def _read_whole(
    tally: _Tally, live: list[Meter], meters: list[Meter], cgroup: Cgroup, table: ProcessTable
) -> Bounds | None:
    """The job cgroup's bounds since its last reading, from the last exit if it has gone since."""
    if not cgroup.memory:
        return None
    if not tally.whole or tally.pool != meters[0].task.pool:
        tally.unbounded |= bool(tally.whole) and tally.ceiling is None
        events = table.events_before(min(meter.membership.since for meter in meters))
        start = Activity(huge=events.huge_bytes, dirtied=events.dirtied)
        # An earlier cgroup of the job's had a mark of its own.
        tally.earlier = (tally.ceiling or 0) if tally.whole else 0
        tally.whole, tally.pool = CgroupMeter(cgroup=cgroup, flows=start), meters[0].task.pool
    whole, fault_bytes = tally.whole, table.proc.fault_bytes
    flows = replace(tally.flows, huge=table.events.huge_bytes, dirtied=table.events.dirtied)
    if not whole.memory or flows.kills != whole.flows.kills:
        limit = cgroupfs.read_limit(cgroup.memory) if cgroup.memory.has("memory.stat") else None
        whole.limit = limit or whole.limit
    bounds = whole.read_memory(cgroup.memory, flows, fault_bytes)
    if not bounds and all(meter.exited or meter.idle for meter in meters):
        exits = (end for meter in meters for end in meter.routine.exits)
        last = max(exits, key=lambda end: end.time, default=None)
        if last and last.job and (last.emptied or not last.own) and not whole.is_outdated(last.job):
            bounds = whole.note_memory(last.job, flows, fault_bytes)
    if not bounds or not (memory := whole.memory):
        return None
    presents = [meter.present for meter in live if meter.present]
    shared = sum(present.shared_memory or 0 for present in presents)
    overhead, tally.bequest = tally.overhead, max(0, memory.shared - shared)
    tally.overhead = max(0, memory.anonymous - sum(p.memory or 0 for p in presents) + shared)
    return Bounds(bounds.least - max(overhead, tally.overhead), bounds.most)
