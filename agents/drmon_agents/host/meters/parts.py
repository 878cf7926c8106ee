"""Splits a task in which mpirun has started ranks into parts: each rank, and the rest.

The task is still measured and reported whole, and only whole tasks add to a job's totals. So a
rank that no sample sees, or whose last moments go unread, costs the job nothing: its use stays in
the rest. Ranks share their task's cgroup, so every part is read from `/proc`.
"""

import os
import signal
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.cgroup_meter import Counters
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.peaks import UNBOUNDED
from drmon_agents.host.meters.usage import last_usage_of, usage_of
from drmon_agents.host.node import Selector
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_schemas.enums import Role, Total
from drmon_schemas.jobs import TaskUsage

#: How a rank ends when the kernel kills it, or kills the program that its wrapper script runs.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class Split(Struct, kw_only=True, dict=True):
    """A task that has had ranks. It is saved, so the field names must not change."""

    #: The task's other processes, such as the script and the launcher. Their counters take in the
    #: ranks that they reap, so this meter's totals are not used.
    rest: Meter
    #: How many launches the task has had, and the numbers of those that still have ranks, by key.
    launched: int = 0
    launches: dict[str, int] = {}
    #: The totals of the ranks that have ended.
    cpu_time: float = 0.0
    read_bytes: int = 0
    written_bytes: int = 0
    #: The OOM kills in the task's cgroup at the last two readings, and those accounted for.
    kills: tuple[int, int] = (0, 0)
    old_kills: int = 0

    def __post_init__(self) -> None:
        #: The running ranks, by key.
        self.ranks: dict[str, Meter] = {}

    @classmethod
    def of(cls, whole: Meter, table: ProcessTable) -> "Split":
        task = replace(
            whole.task,
            selector=Selector(),
            standby=False,
            has_peers=False,
            rank=None,
            part_of=whole.task.task_id,
        )
        rest = Meter.of(task, table)
        rest.seeks_cgroup = False
        rest.update_peak(UNBOUNDED)
        return cls(rest=rest)

    def new_rank(
        self, whole: Meter, process: Process, rank: int, launch: str, table: ProcessTable
    ) -> Meter:
        """`launch` is the same for all the ranks of one world on this host."""
        if not self.launches:
            self.old_kills = _kills(whole)
        if launch not in self.launches:
            self.launches[launch] = self.launched = self.launched + 1
        number, start = self.launches[launch], process.start / TICKS_PER_SECOND
        step_id = f"mpi{number}" if number > 1 else "mpi"
        task = replace(
            self.rest.task,
            task_id=f"{whole.task.task_id}/{step_id}.{rank}",
            role=Role.SLAVE,
            start_time=max(table.proc.boot_time() + start, whole.task.start_time),
            selector=Selector(
                leader=(process.pid, process.start),
                reaper_pid=process.parent,
                shares_reaper=True,
                step_memory=whole.cgroup.memory if whole.cgroup else None,
            ),
            run=f"{launch}/{process.pid}.{process.start}",
            step_id=step_id,
            step_name=None,
            rank=rank,
        )
        return Meter.of(task, table)

    def deal_out(self, members: list[Process]) -> None:
        """Gives each of the task's processes, which come parents first, to one part."""
        owners: dict[int, Meter] = {}
        known: dict[tuple[int, int] | None, Meter] = {}
        for meter in self.ranks.values():
            known |= {(pid, last.start): meter for pid, last in meter.processes.readings.items()}
            known[meter.membership.leader] = meter
        shares: dict[int, list[Process]] = {}
        for process in members:
            owner = known.get((process.pid, process.start)) or owners.get(process.parent, self.rest)
            owners[process.pid] = owner
            shares.setdefault(id(owner), []).append(process)
        for meter in (self.rest, *self.ranks.values()):
            # A new list would be taken for a change.
            if (share := shares.get(id(meter), [])) != meter.membership.given:
                meter.membership.given = share

    def note_ends(self, whole: Meter, ended: list[Meter]) -> None:
        """Call this after each reading, with the ranks that have been taken out of `ranks`."""
        # A killed process takes a while to free its memory, so a reading may come in between.
        self.old_kills = max(self.old_kills, self.kills[0])
        self.kills = self.kills[1], _kills(whole)
        self._assign_kills([*ended, *self.ranks.values()])
        for meter in ended:
            self.cpu_time += meter.counters().cpu_time
            self.read_bytes += meter.processes.totals.read
            self.written_bytes += meter.processes.totals.written
        if ended:
            running = {meter.task.run.partition("/")[0] for meter in self.ranks.values()}
            self.launches = {key: n for key, n in self.launches.items() if key in running}

    def _assign_kills(self, ranks: Iterable[Meter]) -> None:
        """A cgroup does not say whom it has killed. The launcher kills the others only later."""
        exits = [(meter.exits[0], meter) for meter in ranks if meter.exits]
        for end, meter in sorted(exits, key=lambda each: each[0].time):
            status = meter.wait_status
            killed = status is None or os.waitstatus_to_exitcode(status) in _KILLED
            if killed and (end.step_kills or 0) > self.old_kills:
                meter.remainder += Counters(oom_kills=1)
                self.old_kills += 1
            meter.start_interval()

    def rest_of(self, whole: TaskUsage) -> TaskUsage:
        """`whole` must have been read just before the ranks, so that the difference errs low."""
        name, ranks = whole.machine_name, self.ranks.values()
        finish = whole.finish_time
        own = (
            usage_of(self.rest, name) if finish is None else last_usage_of(self.rest, name, finish)
        )
        cpu_time = self.cpu_time + sum(meter.counters().cpu_time for meter in ranks)
        read = self.read_bytes + sum(meter.processes.totals.read for meter in ranks)
        written = self.written_bytes + sum(meter.processes.totals.written for meter in ranks)
        return replace(
            own,
            cpu_time=whole.cpu_time and round(max(0.0, whole.cpu_time - cpu_time), 6),
            read_bytes=whole.read_bytes and max(0, whole.read_bytes - read),
            written_bytes=whole.written_bytes and max(0, whole.written_bytes - written),
            threads=None,
            finish_time=finish,
            stale=whole.stale,
            floors=tuple(sorted({*(whole.floors or ()), Total.PEAK_MEMORY})),
        )


def _kills(whole: Meter) -> int:
    return (whole.cgroup_meter and whole.cgroup_meter.oom_kills) or 0
