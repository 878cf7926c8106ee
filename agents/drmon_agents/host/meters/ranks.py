"""Follows the ranks that mpirun starts inside tasks, with a meter for each. See `parts`."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.measure import close, measure, watch_exit
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.parts import Split
from drmon_agents.host.meters.saved_meters import SavedMeters
from drmon_agents.host.meters.usage import last_usage_of, usage_of
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.launchers import declared_by, launched
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import PartEnded

#: Ticks. A launcher's child that declares no rank at this age is taken to be no rank.
EXEC_TIME = 30 * TICKS_PER_SECOND


class _Rank(Struct):
    """Saved, so the field names must not change."""

    #: The key of the task that holds it.
    whole: str
    meter: Meter


class RankTracker:
    def __init__(
        self,
        machine_name: str,
        saved: SavedState,
        prefix: str,
        wholes: Iterable[Meter],
        exits: ExitWatcher | None,
        *,
        rebooted: bool,
    ) -> None:
        """`wholes` are the tasks that have been restored from the saved state."""
        self._name, self._exits = machine_name, exits
        self._saved_splits = SavedMeters(saved, f"{prefix}-split/", Split, lambda s: s.rest)
        self._saved_ranks = SavedMeters(saved, f"{prefix}-rank/", _Rank, lambda rank: rank.meter)
        self._splits, self._ranks = self._saved_splits.entries, self._saved_ranks.entries
        for key in self._splits.keys() - {meter.task.key for meter in wholes}:
            del self._splits[key]
        #: By task: the processes that need no further look.
        self._checked: dict[str, list[Process]] = {}
        #: The tasks that an earlier agent read last.
        self._restored = set(self._splits)
        for key, rank in list(self._ranks.items()):
            if split := self._splits.get(rank.whole):
                split.ranks[key] = rank.meter
            else:
                del self._ranks[key]
        if rebooted:
            for split in self._splits.values():
                for meter in (split.rest, *split.ranks.values()):
                    meter.forget_processes()

    def update(self, whole: Meter, table: ProcessTable, now: float) -> list[PartEnded]:
        """Call this just after a running task has been measured. Returns the ranks that ended."""
        if len(whole.members) < 2 and not self._splits:
            return []
        checked = self._checked.get(key := whole.task.key, [])
        if whole.members != checked:
            self._find_ranks(key, whole, checked, table)
        if not (split := self._splits.get(key)):
            return []
        split.deal_out(whole.members)
        ended = [
            name for name, meter in split.ranks.items() if not self._measure(meter, table, now)
        ]
        measure(split.rest, table)
        return list(map(PartEnded, self._end_ranks(key, whole, ended, table, now)))

    def usage(self, tasks: Iterable[tuple[Meter, TaskUsage]]) -> list[TaskUsage]:
        """The parts of those of these running tasks that have had ranks."""
        parts = []
        for meter, whole in tasks if self._splits else ():
            if split := self._splits.get(meter.task.key):
                ranks = [usage_of(rank, self._name) for rank in split.ranks.values()]
                parts += [split.rest_of(whole), *ranks]
        return parts

    def end(self, whole: Meter, last: TaskUsage, table: ProcessTable) -> list[PartEnded]:
        """The last usage of the parts of a task that has ended."""
        self._checked.pop(key := whole.task.key, None)
        if not (split := self._splits.get(key)):
            return []
        assert last.finish_time is not None
        ranks = self._end_ranks(key, whole, list(split.ranks), table, last.finish_time)
        del self._splits[key]
        return list(map(PartEnded, [*ranks, split.rest_of(last)]))

    def save(self, *, everything: bool) -> None:
        self._saved_splits.save(everything=everything)
        self._saved_ranks.save(everything=everything)

    def _find_ranks(
        self, key: str, whole: Meter, checked: list[Process], table: ProcessTable
    ) -> None:
        members, split = whole.members, self._splits.get(key)
        pids, old = {p.pid for p in members}, {(p.pid, p.start) for p in checked}
        new = [p for p in members if p.parent in pids and (p.pid, p.start) not in old]
        # A launcher that a rank starts is a part of that rank.
        taken = {pid for meter in split.ranks.values() for pid in meter.pids()} if split else set()
        children, waiting = {p.pid: launcher for p, launcher in launched(new, table.proc)}, set()
        for process in new:
            if process.pid in taken or process.parent in taken:
                taken.add(process.pid)
            elif launcher := children.get(process.pid):
                if declared := declared_by(process, table.proc):
                    split = self._splits[key] = split or Split.of(whole, table)
                    launch = f"{launcher}.{declared.world}"
                    meter = split.new_rank(whole, process, declared.rank, launch, table)
                    split.ranks[name := f"{key}/{meter.task.run}"] = meter
                    self._ranks[name] = _Rank(key, meter)
                    self._saved_splits.mark_changed(key)
                    taken.add(process.pid)
                elif table.now - process.start < EXEC_TIME:
                    waiting.add(process.pid)
        self._checked[key] = [p for p in members if p.pid not in waiting] if waiting else members

    def _measure(self, meter: Meter, table: ProcessTable, now: float) -> bool:
        """False if the rank has ended."""
        _take_late_reading(meter)
        if not measure(meter, table):
            return False
        meter.last_seen = now
        if meter.watch:
            meter.watch.late_reading = None
        return (
            not self._exits or watch_exit(meter, self._exits, None, table) or measure(meter, table)
        )

    def _end_ranks(
        self, key: str, whole: Meter, names: list[str], table: ProcessTable, now: float
    ) -> list[TaskUsage]:
        split, unwatched = self._splits[key], key in self._restored
        self._restored.discard(key)
        meters = [split.ranks.pop(name) for name in names]
        for name, meter in zip(names, meters, strict=True):
            _take_late_reading(meter)
            close(meter, table)
            del self._ranks[name]
            self._saved_splits.mark_changed(key)
        split.note_ends(whole, meters)
        return [
            replace(
                last_usage_of(meter, self._name, meter.last_seen if unwatched else now),
                stale=unwatched and not meter.exited,
            )
            for meter in meters
            if meter.cpu_known
        ]


def _take_late_reading(meter: Meter) -> None:
    if meter.watch and (late := meter.watch.late_reading) and late[0] > meter.read_at:
        meter.update_processes(late[1], late[0])
        meter.commands.update_at_exit(late[1])
