"""Finds users' processes that belong to no job, such as a job's leftovers or work begun over ssh.

In doubt, a process is not a stray.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import Struct

from drmon_agents.files import text_of
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, Sizes, Stat
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.pace import ASLEEP, MIN_STEP
from drmon_agents.host.meters.proc_memory import add_up
from drmon_agents.host.node import Survey
from drmon_agents.host.processes.commands import command_name
from drmon_agents.host.processes.membership import parents_first
from drmon_agents.host.processes.table import MAX_LISTING_AGE, Process, ProcessTable, Snapshot
from drmon_schemas.activity import TASK_COMMANDS, Strays

#: No more processes than this are read, and no more users than this are reported.
MAX_PROCESSES, MAX_USERS = 2048, 16
#: Ticks for which a process must be outside all jobs. A job's start and end take less.
MIN_STAY = 3 * TICKS_PER_SECOND
#: Ticks. While strays are absent or idle, every second sample searches if they come this often.
SKIP_WITHIN = 15 * TICKS_PER_SECOND
#: Ticks that each stray adds to the least time between searches, which bounds their cost.
PAUSE_EACH = TICKS_PER_SECOND / 25
#: The accounts of systemd's `DynamicUser=`, and `nobody`.
_HIGH_SYSTEM_UIDS = range(61184, 65536)


class _Stray(Struct, gc=False):
    uid: int
    #: The tick at which it was first found outside all jobs.
    since: int
    stat: Stat
    sizes: Sizes
    #: It has no child in a job, whose CPU time it would take over by waiting for it.
    reaps_only_strays: bool


class StrayFinder:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        least = re.search(r"^UID_MIN\s+(\d+)", text_of(table.proc.root / "etc/login.defs"), re.M)
        self._least_uid = int(least[1]) if least else 1000
        #: By uid, the busiest first, with no owners' names yet. None while that cannot be told.
        self.by_uid: dict[int, Strays] | None = None
        self._strays: dict[int, _Stray] = {}
        #: The tick of the last search and, if that found none, the cache key: its inputs.
        self._searched = 0
        self._clean: tuple[Snapshot, int, int] | None = None
        #: The pid state at the last search. Once two searches have had the same key, the result
        #: stands until this tick, unless a process starts.
        self._pid_state: PidState | None = None
        self._expires = 0
        self._may_skip = False

    def update(self, survey: Survey, meters: list[Meter]) -> None:
        """Call this at each regular sample, once all `meters` have been measured."""
        table, passed = self._table, self._table.now - self._searched
        if table.blind or not (survey.complete and survey.daemons):
            self.by_uid, self._strays, self._clean = None, {}, None
            return
        if passed < max(MIN_STEP, PAUSE_EACH * len(self._strays)):
            return
        if self._may_skip and passed < SKIP_WITHIN:
            self._may_skip = False
            return
        before = self._strays
        if not self._is_still_clean(len(meters), len(survey.job_cgroups)):
            inputs = table.snapshot(), len(meters), len(survey.job_cgroups)
            if inputs == self._clean:
                self._expires = table.now + MAX_LISTING_AGE
            else:
                found = self._search(inputs[0], survey, meters)
                self._clean, self._expires = None if found else inputs, 0
                self._strays = self._read(found, inputs[0])
        users = self._sum_up(before)
        unsettled = any(table.now - each.since < MIN_STAY for each in self._strays.values())
        # With processes that may yet prove to be strays, the first answer must not be "none".
        if users or not unsettled or self.by_uid is not None:
            self.by_uid = users
        self._may_skip = not unsettled and all((u.cpus or 0) < ASLEEP for u in users.values())
        self._searched = table.now

    def _is_still_clean(self, tasks: int, jobs: int) -> bool:
        """Tells without the process table, which tasks in cgroups seldom need."""
        table = self._table
        since, self._pid_state = self._pid_state, table.pid_state
        if not self._clean or self._clean[1:] != (tasks, jobs) or table.now >= self._expires:
            return False
        return table.pid_changes(since).none_started

    def _is_a_user(self, uid: int) -> bool:
        return uid >= self._least_uid and uid not in _HIGH_SYSTEM_UIDS

    def _search(self, snapshot: Snapshot, survey: Survey, meters: list[Meter]) -> list[Process]:
        """Walks down from the first processes, and stops at a job's and at the batch system's."""
        placed = {os.getpid()}.union(*(meter.processes.readings for meter in meters))
        loose = _loose_tasks(meters)
        waiting = [p for p in snapshot.processes.values() if p.parent not in snapshot.processes]
        found = []
        while waiting:
            process = waiting.pop()
            uid = process.credentials.uid
            is_a_users = self._is_a_user(uid)
            # A personal pool runs as the agent does.
            is_daemon = process.name.startswith(survey.daemons) and (
                not is_a_users or uid == os.getuid()
            )
            escaped = process.parent == 1 and uid in loose and process.start >= loose[uid]
            if process.pid in placed or is_daemon or (escaped and is_a_users):
                continue
            if is_a_users:
                found.append(process)
            waiting += snapshot.by_parent.get(process.pid, ())
        return self._outside_cgroups(parents_first(found)[-MAX_PROCESSES:], survey, meters)

    def _outside_cgroups(
        self, processes: list[Process], survey: Survey, meters: list[Meter]
    ) -> list[Process]:
        """A job's cgroup can hold processes that none of its tasks has."""
        if not processes:
            return []
        cgroups = [*(job.cgroup for job in survey.job_cgroups), *(m.cgroup for m in meters)]
        paths = tuple(f"{cgroup.processes.path}/" for cgroup in cgroups if cgroup)

        def is_inside(pid: int) -> bool:
            folders = self._table.mounts.folders_of(self._table.proc.cgroups(pid))
            return any(f"{folder.path}/".startswith(paths) for folder in folders.values())

        return [process for process in processes if not (paths and is_inside(process.pid))]

    def _read(self, processes: list[Process], snapshot: Snapshot) -> dict[int, _Stray]:
        proc, pids, strays = self._table.proc, {process.pid for process in processes}, {}
        for process in processes:
            pid = process.pid
            if not (stat := proc.stat(pid)) or stat.start != process.start:
                continue
            then = _same(self._strays.get(pid), stat)
            steady = then and then.stat.resident == stat.resident
            strays[pid] = _Stray(
                process.credentials.uid,
                then.since if then else self._table.now,
                stat,
                then.sizes if then and steady else proc.sizes(pid, stat),
                all(child.pid in pids for child in snapshot.by_parent.get(pid, ())),
            )
        return strays

    def _sum_up(self, before: dict[int, _Stray]) -> dict[int, Strays]:
        by_uid: dict[int, dict[int, _Stray]] = defaultdict(dict)
        for pid, stray in self._strays.items():
            by_uid[stray.uid][pid] = stray
        users, now = {}, self._table.now
        for uid, own in by_uid.items():
            settled = {p: s for p, s in own.items() if s.stat.running and now - s.since >= MIN_STAY}
            if not settled:
                continue
            earlier = {pid: stray for pid, stray in before.items() if stray.uid == uid}
            by_name, by_ended = _ticks_used(earlier, own, self._searched)
            stats = {pid: stray.stat for pid, stray in settled.items()}
            gauges, _ = add_up(stats, {pid: stray.sizes for pid, stray in settled.items()}, now)
            users[uid] = Strays(
                owner=None,
                processes=len(settled),
                cpus=round((by_name.total() + by_ended) / (now - self._searched), 3),
                memory=gauges.memory,
                commands=_busiest(by_name, stats.values()),
            )
        ranked = sorted(users, key=lambda u: (users[u].cpus, users[u].memory), reverse=True)
        return {uid: users[uid] for uid in ranked[:MAX_USERS]}


def _same(stray: _Stray | None, stat: Stat) -> _Stray | None:
    return stray if stray and stray.stat.start == stat.start else None


def _loose_tasks(meters: list[Meter]) -> dict[int, int]:
    """By uid: the start of the oldest task from which a daemon can escape, with no mark on it."""
    loose: dict[int, int] = {}
    for meter in meters:
        if not meter.cgroup and not meter.membership.gid:
            for uid in {process.credentials.uid for process in meter.members}:
                loose[uid] = min(meter.membership.since, loose.get(uid, meter.membership.since))
    return loose


def _ticks_used(
    before: dict[int, _Stray], now: dict[int, _Stray], since: int
) -> tuple[Counter[bytes], int]:
    """The CPU ticks between two searches: of live processes by name, and of those that ended."""
    by_name, reaped = Counter[bytes](), 0
    for pid, stray in now.items():
        stat = stray.stat
        if then := _same(before.get(pid), stat):
            by_name[stat.name] += stat.cpu - then.stat.cpu
            reaped += (stat.reaped_cpu - then.stat.reaped_cpu) * then.reaps_only_strays
        # An older one has just left a job, with all that it used there.
        elif stat.start >= since:
            by_name[stat.name] += stat.cpu
            reaped += stat.reaped_cpu
    for pid, then in before.items():
        if not _same(now.get(pid), then.stat):
            reaped -= then.stat.cpu + then.stat.reaped_cpu
    return by_name, max(0, reaped)


def _busiest(ticks: Counter[bytes], stats: Collection[Stat]) -> list[str]:
    """Among idle ones, the largest come first."""
    resident = Counter[bytes]()
    for stat in stats:
        resident[stat.name] += stat.resident
    names = sorted({*resident, *+ticks}, key=lambda n: (ticks[n], resident[n], n), reverse=True)
    return [command_name(name) for name in names[:TASK_COMMANDS]]
