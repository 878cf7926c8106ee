"""Measures one task: through its cgroup as far as it has one, and otherwise through `/proc`."""

from collections.abc import Container
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, Stat, VmStat, read_io_files
from drmon_agents.host.meters.cgroup_meter import NOTHING, CgroupMeter, Counters
from drmon_agents.host.meters.peaks import Activity, Bounds, highest
from drmon_agents.host.meters.proc_memory import Gauges, ProcMemory
from drmon_agents.host.meters.routine import Routine
from drmon_agents.host.node import Task
from drmon_agents.host.processes.contention import Contention
from drmon_agents.host.processes.counters import ProcessCounters, Reading, Totals
from drmon_agents.host.processes.exits import Exit, ExitWatch
from drmon_agents.host.processes.membership import Membership, has_true_parents, parents_first
from drmon_agents.host.processes.own_cgroup import find_own_cgroup, has_strangers, is_named_for
from drmon_agents.host.processes.readings import Pass, read_in_full, read_io, reaped_since
from drmon_agents.host.processes.table import MAX_LISTING_AGE, Process, ProcessTable
from drmon_schemas.enums import Total
from drmon_schemas.jobs import CGROUP_SOURCE, PROC_SOURCE

#: What seldom changes is read each time the task's age has doubled, and at least this often.
SLOWEST_CHECK = 60 * TICKS_PER_SECOND
#: Seconds of CPU, and bytes, that show more than the making of a cgroup and a `sleep` in it.
SIGN_OF_LIFE, SIGN_OF_USE, SIGN_OF_MEMORY = 0.01, 0.25, 2**20
#: Ticks. What a task's first process leaves behind is killed, and uses nothing in this time.
AFTERMATH = TICKS_PER_SECOND // 4
IO_TOTALS = frozenset({Total.READ_BYTES, Total.WRITTEN_BYTES})


class Meter(Struct, kw_only=True, dict=True, omit_defaults=True):
    """All its fields are saved, so that a restarted agent goes on from the same totals."""

    task: Task
    membership: Membership
    #: For a task that includes what its keeper reaps: the keeper's counters before the task.
    keeper_base: Totals | None = None
    ledger: ProcessCounters = field(default_factory=ProcessCounters)
    own: CgroupMeter | None = None
    #: Its processes may turn out to have a cgroup to themselves.
    seeking: bool = False
    #: Its cgroup's totals, if that came to be shared.
    floor: Counters = field(default_factory=Counters)
    #: Its part of what only its pool shows.
    granted: Counters = field(default_factory=Counters)
    #: The seconds of that which other steps have used.
    unattributed: float = 0.0
    contention: Contention = field(default_factory=Contention)
    footprint: ProcMemory = field(default_factory=ProcMemory)
    peak_memory: int = 0
    #: It has never held more. Null if nothing shows that.
    ceiling: int | None = None
    #: The same two for all of its job's tasks here.
    job_peak: int = 0
    job_ceiling: int | None = None
    #: Seconds for which processes that nobody accounts for ran unread, and the last reading's tick.
    missed: float = 0.0
    read_at: int = 0
    #: The tick at which its first process started, as far as that is known.
    born: int = 0
    #: How often its I/O may have lacked something.
    gaps: int = 0
    #: Totals that will never be whole.
    lacks: frozenset[str] = frozenset()
    #: The time and tick at which its last process exited, and how its first one did.
    exited: tuple[float, int] | None = None
    wait_status: int | None = None
    #: Null while the processes are hidden.
    present: Gauges | None = None
    cpu_known: bool = False
    io_known: bool = False
    #: Its cgroup was read after the last process had left.
    read_to_the_end: bool = False
    #: A standby task has been used.
    woken: bool = False
    next_check: int = 0
    last_seen: float = 0.0

    @classmethod
    def of(cls, task: Task, table: ProcessTable) -> "Meter":
        marks = task.marks
        keeper = table.processes.get(marks.keeper_pid or 0)
        if keeper and keeper.name.startswith(marks.keeper_name.encode()):
            since, identity = keeper.start, (keeper.pid, keeper.start)
        else:
            since, identity = table.proc.ticks_at(task.start_time - 2), None
        meter = cls(
            task=task,
            membership=Membership(gid=marks.gid, since=since, keeper=identity, leader=marks.leader),
            keeper_base=Totals() if identity and marks.gid is None else None,
            own=CgroupMeter(cgroup=marks.cgroup) if marks.cgroup else None,
            seeking=not marks.cgroup and not marks.leader,
        )
        meter.begin(table)
        return meter

    def begin(self, table: ProcessTable) -> None:
        """Count from the task's start, however long ago that was."""
        self.ceiling = self.job_ceiling = 0
        self.born = self.read_at = min(table.now, table.proc.ticks_at(self.task.start_time))
        events = table.events_before(self.membership.since)
        self.footprint.huge, self.footprint.leftovers.host = events.huge_bytes, events.shared
        if self.own:
            self.own.flows = Activity(huge=events.huge_bytes, dirtied=events.dirtied)

    @cached_property
    def routine(self) -> Routine:
        return Routine()

    def follow(self, task: Task, claimed: Container[int]) -> None:
        """Take the marks of a new survey. `claimed` are the processes that tasks have already."""
        marks = task.marks
        if marks.strays:
            marks = replace(marks, strays=tuple(p for p in marks.strays if p not in claimed))
        if marks is not self.task.marks:
            self.task = replace(self.task, marks=marks, pool=task.pool)
            if self.own and marks.cgroup and marks.cgroup != self.own.cgroup:
                self.own.cgroup, self.own.memory, self.next_check = marks.cgroup, None, 0
                self.own.peak_charge, self.gaps = None, self.gaps + 1
                self.routine.kills = None

    def measure(self, table: ProcessTable) -> bool:
        """Take a reading. False means that the task's processes and its keeper are all gone."""
        if (watch := self.routine.watch) and watch.exits:
            self._take_exits(table)
        due = table.now >= self.next_check
        if due:
            self.next_check = table.now + min(table.now - self.membership.since, SLOWEST_CHECK)
        keeper = self.membership.find_keeper(table)
        stats: dict[int, Stat] = {}
        if not self.own or not self._measure_cgroup(self.own, keeper, table, due=due):
            known, routine = self.ledger.readings, self.routine
            grounds = table.edition, self.task.marks.strays, self.membership.helper_pid
            if grounds != routine.grounds:
                routine.members = self._find_members(table)
            routine.grounds, members = None, routine.members
            if self.membership.gid == 0 or (
                table.blind and self._out_of_sight(table, any_found=bool(members or keeper))
            ):
                self.present, self.cpu_known, self.io_known = None, False, False
                self._note_peak(Bounds(0, None))
                return True
            stats = self._measure_processes(members, keeper, table)
            if known.keys() == self.ledger.readings.keys():
                routine.grounds = grounds
            if self.seeking and (due or len(known) < 2):
                self._seek_cgroup(keeper, table)
        if due:
            single = {pid for pid, stat in stats.items() if stat.threads == 1}
            self.contention.look(self.pids(), table.proc, single)
        self.read_at = table.now
        if self.present and self.present.processes:
            if self.exited and table.now > self.exited[1] + AFTERMATH:
                self.exited = None
            return True
        if self.task.standby:
            return True
        kept = table.proc.stat(keeper.pid) if keeper else None
        return kept is not None and kept.running

    def close(self, table: ProcessTable) -> None:
        """The task has ended. Whatever was not read by now is lost."""
        self._take_exits(table)
        self._stop_waiting()
        if self.present and self.present.processes:
            self.read_to_the_end = self.read_to_the_end and self.exited is not None
        self._update({}, table.now)
        own = self.own
        if not (own and own.cgroup.memory):
            self._note_peak(self.footprint.read({}, self.ledger, table, has_peers=False)[1])
        if not self.cpu_known or (own and own.cgroup.memory and not self.read_to_the_end):
            self._note_peak(Bounds(0, None))
        if own and not self.read_to_the_end:
            unread = self.routine.unread
            self.lacks |= {Total.THROTTLED_TIME} if own.cgroup.throttling else set()
            unread |= {Total.CPU_TIME} if own.cgroup.cpu else set()
            kills = self.routine.kills
            if own.cgroup.memory and not (kills and kills[0] == table.events.oom_kills):
                unread.add(Total.OOM_KILLS)

    def is_cut_short(self) -> bool:
        """Whether an ended task's last moments were not read."""
        if self.own and self.own.cgroup.cpu:
            return Total.CPU_TIME in self.routine.unread
        return not self.cpu_known or self.missed > self.routine.collected[3]

    def inherit(self, shared: int, cache: int) -> None:
        """Add memory that is the job's and no running task's, for this sample."""
        if (now := self.present) and now.memory is not None:
            self.present = replace(
                now,
                memory=now.memory + shared,
                shared_memory=(now.shared_memory or 0) + shared,
                cache_memory=(now.cache_memory or 0) + cache,
            )
            self.peak_memory = max(self.peak_memory, now.memory + shared)
            self.ceiling = highest(self.ceiling, self.peak_memory)

    def counters(self) -> Counters:
        own = self.own.counters() if self.own else self.floor
        counted = self.ledger.totals.cpu / TICKS_PER_SECOND
        if counted > own.cpu_time:
            own = Counters(counted, own.oom_kills, own.throttled_time)
        return own if self.granted == NOTHING else own + self.granted

    def has_run(self) -> bool:
        counters = self.counters()
        return counters.cpu_time >= SIGN_OF_LIFE or counters.oom_kills > 0

    @property
    def source(self) -> str:
        return CGROUP_SOURCE if self.own and self.own.cgroup.measures else PROC_SOURCE

    @property
    def idle(self) -> bool:
        return self.task.standby and not (self.present and self.present.processes)

    def worth_showing(self) -> bool:
        if self.task.standby and not self.woken:
            counters, shared = self.counters(), (self.present and self.present.shared_memory) or 0
            used = counters.cpu_time >= SIGN_OF_USE or counters.oom_kills > 0
            self.woken = not self.idle or used or shared >= SIGN_OF_MEMORY
            return self.woken
        return True

    def pids(self) -> list[int]:
        keeper = self.membership.keeper
        return [pid for pid in self.ledger.readings if not keeper or pid != keeper[0]]

    def forget_processes(self) -> None:
        """After a reboot, the same pids, start ticks and cgroups name others."""
        if self.own:
            self.floor, self.own = self.own.counters(), None
        self.woken = self.worth_showing()
        self.membership = Membership(gid=None, since=0, keeper=None)
        self.ledger.update({})
        if not self.exited:
            self.lacks |= {Total.CPU_TIME, Total.OOM_KILLS, Total.THROTTLED_TIME, *IO_TOTALS}
            self._note_peak(Bounds(0, None))
        self.contention = Contention()
        self.present, self.seeking = Gauges(0), False

    def _stop_waiting(self) -> None:
        routine = self.routine
        if routine.watch and routine.exits_of:
            routine.exits_of.remove(routine.watch)
        routine.watch = None

    def _take_exits(self, table: ProcessTable) -> None:
        routine = self.routine
        if not (watch := routine.watch) or not routine.exits_of:
            return
        for end in routine.exits_of.take(watch):
            self._note_exit(watch, end, table)
            routine.exits.append(end)
            routine.pids, routine.grounds, routine.io_files = None, None, []
        if watch.pidfd < 0 and not watch.exits:
            routine.watch = None

    def _note_exit(self, watch: ExitWatch, end: Exit, table: ProcessTable) -> None:
        own, readings, keeper = self.own, end.readings, watch.reaper
        if readings is not None:
            if keeper and self.keeper_base and keeper.pid in readings:
                readings[keeper.pid] = reaped_since(self.keeper_base, readings[keeper.pid])
                readings[keeper.pid].final = True
            elif keeper and not self.task.standby and self.wait_status is None:
                self.wait_status = end.wait_status
            if own and own.cgroup.cpu and own.cgroup.memory:
                ProcessCounters(readings).keep_only_io()
            if any(reading.final and not reading.io_fresh for reading in readings.values()):
                self.lacks, self.gaps = self.lacks | IO_TOTALS, self.gaps + 1
            self.exited = None
            self._update(readings, end.tick)
        if not self.task.standby:
            self.exited = end.time, end.tick
        if end.emptied:
            self._update({p: r for p, r in self.ledger.readings.items() if r.final}, end.tick)
        if own and end.own:
            own.note_counters(end.own)
            counted = end.own.cpu_time is not None or not own.cgroup.cpu
            self.read_to_the_end = end.emptied and counted
            if own.cgroup.memory and not own.is_outdated(end.own):
                flows = self._flows(end.events)
                self._note_charge(own, own.note_memory(end.own, flows, table.proc.fault_bytes))
                self.read_to_the_end &= end.own.memory is not None

    def _update(self, readings: dict[int, Reading], tick: int) -> None:
        if readings and not self.ledger.readings and not self.exited and not self.task.standby:
            self.born = min(reading.start for reading in readings.values())
        lost = self.ledger.update(readings)
        if lost and not (self.exited and tick <= self.exited[1] + AFTERMATH):
            self.missed += lost * max(1, tick - self.read_at) / TICKS_PER_SECOND
            self.lacks, self.gaps = self.lacks | IO_TOTALS, self.gaps + 1
            if not (self.own and self.own.cgroup.memory):
                self._note_peak(Bounds(0, None))
        self.read_at = max(self.read_at, tick)

    def _flows(self, events: VmStat) -> Activity:
        totals = self.ledger.totals
        if not self.io_known and not (self.task.standby and not self.woken):
            self.gaps += 1
        written = totals.written - totals.dirtied
        return Activity(totals.traffic, written, self.gaps, events.huge_bytes, events.dirtied)

    def _note_peak(self, bounds: Bounds) -> None:
        routine, most = self.routine, bounds.most
        if bounds.least > self.peak_memory:
            self.peak_memory = bounds.least
        if most is None:
            self.ceiling = routine.rise = None
            return
        if self.ceiling is not None and most > self.ceiling:
            self.ceiling = most
        if routine.rise is not None and most > routine.rise:
            routine.rise = most

    def _note_charge(self, own: CgroupMeter, bounds: Bounds | None) -> None:
        if bounds:
            self._note_peak(bounds)
            # The mark covers the cgroup's whole life, whatever was missed.
            if self.ceiling is None and own.peak_charge:
                self.ceiling = max(own.peak_charge, self.peak_memory)

    def _find_members(self, table: ProcessTable) -> list[Process]:
        known = [(pid, reading.start) for pid, reading in self.ledger.readings.items()]
        strays = (table.processes.get(pid) for pid in self.task.marks.strays)
        members = self.membership.members(table, known, [p for p in strays if p])
        name = self.task.marks.launcher.encode()
        launchers = {process.pid for process in members if process.name == name}
        return [p for p in members if not (p.pid in launchers and p.parent in launchers)]

    def _out_of_sight(self, table: ProcessTable, *, any_found: bool) -> bool:
        keeper = self.membership.keeper
        known = [*self.ledger.readings, keeper[0]] if keeper else self.ledger.readings
        return (self.membership.gid is not None and not any_found) or any(map(table.hides, known))

    def _measure_processes(
        self, members: list[Process], keeper: Process | None, table: ProcessTable
    ) -> dict[int, Stat]:
        if keeper and self.keeper_base:
            members = [keeper, *members]
        read = read_in_full(members, self.ledger.readings, table.proc)
        self._enter(read, keeper, table)
        # A task that is first seen with no process may have run already: that is not zero.
        self.cpu_known = self.cpu_known or bool(read.readings)
        has_peers = self.task.has_peers
        self.present, bounds = self.footprint.read(
            read.stats, self.ledger, table, has_peers=has_peers
        )
        if not (self.own and self.own.cgroup.memory):
            self._note_peak(bounds)
        return read.stats

    def _enter(self, read: Pass, keeper: Process | None, table: ProcessTable) -> None:
        watch = self.routine.watch
        if watch and (watch.survivors or watch.process.pid not in read.readings):
            self._take_exits(table)
        if keeper and self.keeper_base and keeper.pid in read.readings:
            read.stats.pop(keeper.pid, None)
            read.readings[keeper.pid] = reaped_since(self.keeper_base, read.readings[keeper.pid])
            read.readings[keeper.pid].final = self.exited is not None
        self._update(read.readings, table.now)
        self.routine.io_files = []
        if read.denied or (
            not self.io_known and any(reading.io_fresh for reading in read.readings.values())
        ):
            self.io_known = not read.denied
        if read.denied:
            table.warn_once(
                "the I/O of other users' and set-uid processes is unknown; "
                "the agent needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH to read it"
            )

    def _measure_cgroup(
        self, own: CgroupMeter, keeper: Process | None, table: ProcessTable, *, due: bool
    ) -> bool:
        """False means that it has turned out not to be the task's alone."""
        cgroup, marks, routine, before = own.cgroup, self.task.marks, self.routine, own.memory
        pids, routine.pids = routine.pids, None
        reapers = bool(keeper and self.keeper_base)
        # A member that went during the last pass has no reading, and its pid may be another's.
        intact = len(routine.members) == len(self.ledger.readings) - reapers
        ordered = intact and routine.grounds == (cgroup, marks.bystanders)
        there = False
        recent = table.now < routine.relist_at
        if pids and ordered and recent and self._none_joined(cgroup, pids, table):
            there = self._read_cgroup(own, pids, routine.members, keeper, table, due=due)
            # A process that has exited can be read until it is reaped, but frees its memory.
            if (
                there
                and own.is_still(before)
                and (routine.io_files or self._none_reaped(pids, table))
            ):
                if table.kills != routine.kills or not table.kills:
                    self._read_kills(own, table)
                routine.pids, routine.pid_state = pids, table.pid_state
                return True
            ordered = len(routine.members) == len(self.ledger.readings) - reapers
        pids = cgroupfs.sample_pids(cgroup.processes)
        routine.relist_at = table.now + min(table.now - self.membership.since, MAX_LISTING_AGE)
        if pids is None:
            self.present = Gauges(0)
            return True
        pids.difference_update(marks.bystanders)
        if keeper:
            pids.discard(keeper.pid)
        known = self.ledger.readings
        changed = len(pids) != len(known) - reapers or not pids <= known.keys()
        if changed and not marks.cgroup and has_strangers(pids, self.membership, known, table):
            self.floor, self.own = own.counters(), None
            self.lacks |= {Total.CPU_TIME, Total.OOM_KILLS, Total.THROTTLED_TIME}
            self._note_peak(Bounds(0, None))
            self._stop_waiting()
            return False
        if changed or not pids or table.kills != routine.kills or not table.kills:
            self._read_kills(own, table)
        if changed or not ordered:
            routine.io_files = []
            whole = bool(cgroup.cpu and cgroup.memory)
            routine.members = self._in_order(pids, table, changed=changed or not whole)
            lasting = whole and not changed and has_true_parents(routine.members, table.proc)
            routine.grounds = (cgroup, marks.bystanders) if lasting else None
        if changed or not ordered or not there:
            self._read_cgroup(own, pids, routine.members, keeper, table, changed=changed, due=due)
        # A standby task is there for processes to be moved into.
        if table.pid_state and own.is_still(before) and not self.task.standby:
            routine.pids, routine.pid_state = pids, table.pid_state
        return True

    def _none_joined(self, cgroup: Cgroup, pids: set[int], table: ProcessTable) -> bool:
        since = self.routine.pid_state
        if since == table.pid_state:
            return True
        arrivals = table.arrivals(since)
        return arrivals is not None and not arrivals.may_concern(cgroup.processes, pids)

    def _none_reaped(self, pids: set[int], table: ProcessTable) -> bool:
        return self.routine.pid_state == table.pid_state or all(map(table.proc.has, pids))

    def _read_kills(self, own: CgroupMeter, table: ProcessTable) -> None:
        own.read_oom_kills()
        self.routine.kills = table.kills

    def _read_io(self, members: list[Process], keeper: Process | None, table: ProcessTable) -> None:
        routine = self.routine
        if routine.io_files and (ios := read_io_files(routine.io_files)):
            self.ledger.update_io(ios)
            return
        reapers = [keeper] if keeper and self.keeper_base else []
        read = read_io([*reapers, *members], self.ledger.readings, table.proc)
        self._enter(read, keeper, table)
        fresh = sum(reading.io_fresh for reading in read.readings.values())
        if not reapers and fresh == len(members) and not table.blind:
            routine.io_files = table.proc.io_files(read.readings)

    def _read_cgroup(
        self,
        own: CgroupMeter,
        pids: set[int],
        members: list[Process],
        keeper: Process | None,
        table: ProcessTable,
        *,
        changed: bool = False,
        due: bool = False,
    ) -> bool:
        """False if its memory could not be read."""
        cgroup, earlier, was_read = own.cgroup, self.present, self.read_to_the_end
        ran = own.read_times()
        self.read_to_the_end = was_read and not pids
        self.cpu_known = self.cpu_known or own.cpu_time is not None
        if not cgroup.cpu or not cgroup.memory:
            self._measure_processes(members, keeper, table)
        elif ran or changed:
            self._read_io(members, keeper, table)
        hidden = table.blind and not pids <= table.processes.keys()
        if hidden:
            self.io_known, self.cpu_known = False, own.cpu_time is not None
        if not cgroup.memory:
            self.present = Gauges(len(pids)) if hidden else self.present
            self.read_to_the_end |= not pids and cgroup.processes.has("cgroup.procs")
            return False
        flows, fault_bytes = self._flows(table.events), table.proc.fault_bytes
        bounds = own.read_memory(cgroup.memory, flows, fault_bytes, lazily=bool(pids) and not due)
        # It was there for the last of the reads, and so for all.
        self.read_to_the_end |= not pids and bounds is not None
        if due:
            own.read_limit(cgroup.memory)
        if not bounds or not (memory := own.memory):
            self.present = Gauges(len(pids))
            return False
        # With no process of the task's, what else the cgroup holds is the bystanders'.
        held = memory.held if pids else memory.shared
        virtual = earlier.virtual_memory if earlier else None
        same = earlier and earlier.processes == len(pids) and not changed
        if due or not same or abs(held - ((earlier and earlier.memory) or 0)) > held / 20:
            virtual = None if hidden else sum(map(table.proc.virtual_size, pids))
        self.present = Gauges(len(pids), 0, held, virtual, memory.shared, memory.cache, memory.swap)
        # A cgroup that was only ever seen empty shows nothing of what its processes held.
        if not (pids or self.peak_memory or self.task.standby or bounds.least > memory.held):
            bounds = Bounds(0, bounds.most)
        self._note_charge(own, bounds)
        return True

    def _in_order(self, pids: set[int], table: ProcessTable, *, changed: bool) -> list[Process]:
        order = pids if changed else self.pids()
        found = list(filter(None, map(table.processes.get, order)))
        return parents_first(found) if changed else found

    def _seek_cgroup(self, keeper: Process | None, table: ProcessTable) -> None:
        cgroup = find_own_cgroup(self.task.job_id, self.membership, self.pids(), table)
        if not cgroup:
            return
        self.own, self.seeking = self._start_on(cgroup, table), False
        if cgroup.cpu and cgroup.memory:
            self.ledger.keep_only_io()
        self.present = None
        self._take_exits(table)
        self._stop_waiting()
        self._measure_cgroup(self.own, keeper, table, due=True)

    def _start_on(self, cgroup: Cgroup, table: ProcessTable) -> CgroupMeter:
        """A slot's cgroup may have served other jobs, so it counts from what `/proc` has shown."""
        events = table.events_before(self.membership.since)
        own = CgroupMeter(
            cgroup=cgroup, flows=Activity(huge=events.huge_bytes, dirtied=events.dirtied)
        )
        if is_named_for(self.task.job_id, cgroup.processes):
            return own
        own.read_times()
        own.read_oom_kills()
        read, counted = own.counters(), self.counters().cpu_time
        if own.cpu_time is None or read.cpu_time > counted * 1.02 + 0.1:
            own.base = read.beyond(Counters(cpu_time=counted))
            memory = cgroupfs.read_memory(cgroup.memory) if cgroup.memory else None
            mapped = (self.present and self.present.shared_memory) or 0
            own.base_shared = max(0, memory.shared - mapped) if memory else 0
            if cgroup.memory:
                own.read_memory(cgroup.memory, self._flows(table.events), table.proc.fault_bytes)
        return own
