"""Measures one task: through its cgroup as far as it has one, and otherwise through `/proc`."""

from collections.abc import Container

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading, Memory
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, VmStat
from drmon_agents.host.meters.cgroup_meter import ZERO, CgroupMeter, Counters
from drmon_agents.host.meters.peaks import UNBOUNDED, Activity, Bounds, highest
from drmon_agents.host.meters.proc_memory import Gauges, ProcMemory
from drmon_agents.host.node import Task
from drmon_agents.host.processes.cgroup_members import CgroupMembers
from drmon_agents.host.processes.contention import Contention
from drmon_agents.host.processes.counters import ProcessCounters, Reading, Totals
from drmon_agents.host.processes.exits import Exit, ExitWatch
from drmon_agents.host.processes.membership import Membership
from drmon_agents.host.processes.own_cgroup import find_own_cgroup, has_foreign, is_named_for
from drmon_agents.host.processes.readings import Pass, read_in_full, read_io, reaped_since
from drmon_agents.host.processes.table import HostKills, Process, ProcessTable
from drmon_schemas.enums import Total
from drmon_schemas.jobs import CGROUP_SOURCE, PROC_SOURCE

#: Ticks. Figures that seldom change are read when the task's age has doubled, or after this long.
SLOWEST_CHECK = 60 * TICKS_PER_SECOND
#: Seconds of CPU. Making a cgroup takes less than the first, and a `sleep` in it than the second.
MIN_CPU_TO_HAVE_RUN, MIN_CPU_IN_USE = 0.01, 0.25
#: Bytes. Less is the batch system's own, or the lag between a cgroup's figures and its parent's.
MIN_MEMORY_IN_USE = 2**20
#: Ticks. Processes that go this soon after the task's first were killed, and have used nothing.
CLEAN_UP_TIME = TICKS_PER_SECOND // 4
IO_TOTALS = frozenset({Total.READ_BYTES, Total.WRITTEN_BYTES})
_CGROUP_TOTALS = frozenset({Total.CPU_TIME, Total.OOM_KILLS, Total.THROTTLED_TIME})


class Meter(Struct, kw_only=True, dict=True, omit_defaults=True):
    """The fields are saved, so that a restarted agent goes on from the same totals.

    Their encoded names must not change. The attributes of `__post_init__` are not saved.
    """

    task: Task
    membership: Membership
    #: For a task that includes what its keeper reaps: the keeper's counters before the task.
    keeper_base: Totals | None = None
    processes: ProcessCounters = field(default_factory=ProcessCounters, name="ledger")
    cgroup_meter: CgroupMeter | None = field(default=None, name="own")
    #: The task's processes may turn out to have a cgroup to themselves.
    seeks_cgroup: bool = field(default=False, name="seeking")
    #: The last counters of a cgroup that is no longer the task's alone.
    former_cgroup: Counters = field(default_factory=Counters, name="floor")
    #: The task's share of the usage that only its job's cgroup shows.
    remainder: Counters = field(default_factory=Counters, name="granted")
    #: The seconds of `remainder` that other steps have used.
    unattributed: float = 0.0
    contention: Contention = field(default_factory=Contention)
    proc_memory: ProcMemory = field(default_factory=ProcMemory, name="footprint")
    #: The task has held at least the first, and never more than the second.
    peak_memory: int = 0
    ceiling: int | None = None
    #: The same two for all of its job's tasks on this host.
    job_peak: int = 0
    job_ceiling: int | None = None
    #: Seconds for which processes ran unread before they went and nobody in the task reaped them.
    lost_seconds: float = field(default=0.0, name="missed")
    #: The ticks of the last reading and, as far as it is known, of the first process's start.
    read_at: int = 0
    started_at: int = field(default=0, name="born")
    #: How often the I/O totals may have missed something.
    gaps: int = 0
    #: The totals that are lower bounds for good.
    floors: frozenset[str] = field(default=frozenset(), name="lacks")
    #: The time and tick at which the last process exited, and how the first one ended.
    exited: tuple[float, int] | None = None
    wait_status: int | None = None
    #: None while the processes are hidden.
    gauges: Gauges | None = field(default=None, name="present")
    cpu_known: bool = False
    io_known: bool = False
    #: The cgroup was read after the last process had left it.
    read_to_the_end: bool = False
    #: For a standby task: it has been used, and is reported from then on.
    used: bool = field(default=False, name="woken")
    #: The tick at which to read the figures that seldom change.
    next_check: int = 0
    last_seen: float = 0.0

    def __post_init__(self) -> None:
        #: The task's processes at the last reading, parents first.
        self.members: list[Process] = []
        self.watch: ExitWatch | None = None
        #: The host's OOM kills from just before the cgroup's were last read.
        self.host_kills: HostKills | None = None
        #: For an ended task: the cgroup's totals that could not be read at the end.
        self.unread: set[str] = set()
        #: Since `start_interval`: the exits that were read, and a ceiling on the memory.
        self.exits: list[Exit] = []
        self.interval_ceiling: int | None = 0
        self._lost_before_interval = self.lost_seconds
        self._cgroup_members = CgroupMembers(self.membership.since)

    @classmethod
    def of(cls, task: Task, table: ProcessTable) -> "Meter":
        selector = task.selector
        keeper = table.processes.get(selector.keeper_pid or 0)
        if keeper and keeper.name.startswith(selector.keeper_name.encode()):
            since, identity = keeper.start, (keeper.pid, keeper.start)
        else:
            since, identity = table.proc.ticks_at(task.start_time - 2), None
        meter = cls(
            task=task,
            membership=Membership(
                gid=selector.gid, since=since, keeper=identity, leader=selector.leader
            ),
            keeper_base=Totals() if identity and selector.gid is None else None,
            seeks_cgroup=not selector.cgroup and not selector.leader,
        )
        meter.begin(table)
        return meter

    def begin(self, table: ProcessTable) -> None:
        """Counts from the task's start, however long ago that was."""
        self.ceiling = self.job_ceiling = 0
        self.started_at = self.read_at = min(table.now, table.proc.ticks_at(self.task.start_time))
        start = table.vmstat_before(self.membership.since)
        self.proc_memory.huge, self.proc_memory.unmapped.host = start.huge_bytes, start.shared
        if cgroup := self.task.selector.cgroup:
            self.cgroup_meter = CgroupMeter.since(start, cgroup)

    def update_selector(self, task: Task, claimed: Container[int]) -> None:
        """`task` is from a new survey. `claimed` are the processes that belong to some task."""
        selector = task.selector
        if selector.orphans:
            orphans = tuple(pid for pid in selector.orphans if pid not in claimed)
            selector = replace(selector, orphans=orphans)
        if selector is self.task.selector:
            return
        self.task = replace(self.task, selector=selector, job_cgroup_key=task.job_cgroup_key)
        if (meter := self.cgroup_meter) and selector.cgroup and selector.cgroup != meter.cgroup:
            meter.cgroup, meter.memory, meter.peak_charge = selector.cgroup, None, None
            self.next_check, self.host_kills, self.gaps = 0, None, self.gaps + 1

    def measure(self, table: ProcessTable) -> bool:
        """Takes a reading. False means that the task's processes and its keeper are all gone."""
        if self.watch and self.watch.exits:
            self._take_exits(table)
        if due := table.now >= self.next_check:
            self.next_check = table.now + min(table.now - self.membership.since, SLOWEST_CHECK)
        keeper = self.membership.find_keeper(table)
        if self.cgroup_meter:
            self._measure_cgroup(self.cgroup_meter, keeper, table, due=due)
        # Not an `else`: the cgroup may just have turned out to be shared.
        if not self.cgroup_meter:
            known = self.processes.readings
            self.members = self.membership.members(table, known, self.task.selector)
            if self.membership.gid == 0 or (table.blind and self._is_hidden(keeper, table)):
                self.gauges, self.cpu_known, self.io_known = None, False, False
                self._update_peak(UNBOUNDED)
                return True
            self._measure_processes(keeper, table)
            if self.seeks_cgroup and (due or len(known) < 2):
                self._seek_cgroup(keeper, table)
        if due:
            self.contention.update(self.pids(), table.proc)
        self.read_at = table.now
        if self.gauges and self.gauges.processes:
            if self.exited and table.now > self.exited[1] + CLEAN_UP_TIME:
                self.exited = None
            return True
        return self.task.standby or (keeper is not None and table.is_running(keeper))

    def close(self, table: ProcessTable) -> None:
        """The task has ended. Whatever has not been read by now is lost."""
        self._take_exits(table)
        self._cancel_watch()
        if self.running and not self.exited:
            self.read_to_the_end = False
        self._update_processes({}, table.now)
        cgroup = self.cgroup
        if not (cgroup and cgroup.memory):
            self._update_peak(self.proc_memory.read({}, self.processes, table, has_peers=False)[1])
        if not self.cpu_known or (cgroup and cgroup.memory and not self.read_to_the_end):
            self._update_peak(UNBOUNDED)
        if cgroup and not self.read_to_the_end:
            if cgroup.throttling:
                self.floors |= {Total.THROTTLED_TIME}
            if cgroup.cpu:
                self.unread.add(Total.CPU_TIME)
            no_kill_since = self.host_kills and self.host_kills[0] == table.vmstat.oom_kills
            if cgroup.memory and not no_kill_since:
                self.unread.add(Total.OOM_KILLS)

    def forget_processes(self) -> None:
        """Call this after a reboot, when the saved pids, start ticks and cgroups name others."""
        if self.cgroup_meter:
            self.former_cgroup, self.cgroup_meter = self.cgroup_meter.counters(), None
        self.used = self.is_reported()
        self.membership = Membership(gid=None, since=0, keeper=None)
        self.processes.update({})
        if not self.exited:
            self.floors |= _CGROUP_TOTALS | IO_TOTALS
            self._update_peak(UNBOUNDED)
        self.contention = Contention()
        self.gauges, self.seeks_cgroup = Gauges(0), False

    @property
    def cgroup(self) -> Cgroup | None:
        return self.cgroup_meter.cgroup if self.cgroup_meter else None

    @property
    def source(self) -> str:
        meter = self.cgroup_meter
        return CGROUP_SOURCE if meter and meter.cgroup.measures else PROC_SOURCE

    @property
    def running(self) -> bool:
        return bool(self.gauges and self.gauges.processes)

    @property
    def idle(self) -> bool:
        return self.task.standby and not self.running

    def pids(self) -> list[int]:
        keeper = self.membership.keeper
        return [pid for pid in self.processes.readings if not keeper or pid != keeper[0]]

    def counters(self) -> Counters:
        """The task's totals. CPU time is the cgroup's or the processes', whichever is larger."""
        own = self.cgroup_meter.counters() if self.cgroup_meter else self.former_cgroup
        if (by_processes := self.processes.totals.cpu / TICKS_PER_SECOND) > own.cpu_time:
            own = Counters(by_processes, own.oom_kills, own.throttled_time)
        return own if self.remainder == ZERO else own + self.remainder

    def has_run(self) -> bool:
        counters = self.counters()
        return counters.cpu_time >= MIN_CPU_TO_HAVE_RUN or counters.oom_kills > 0

    def is_reported(self) -> bool:
        """A standby task is reported only once it has been used."""
        if self.task.standby and not self.used:
            counters, shared = self.counters(), (self.gauges and self.gauges.shared_memory) or 0
            worked = counters.cpu_time >= MIN_CPU_IN_USE or counters.oom_kills > 0
            self.used = self.running or worked or shared >= MIN_MEMORY_IN_USE
            return self.used
        return True

    # For the job's remainder and bounds, which are updated after all of its tasks were measured.

    def is_cut_short(self) -> bool:
        """Whether an ended task's last moments went unread."""
        if self.cgroup and self.cgroup.cpu:
            return Total.CPU_TIME in self.unread
        return not self.cpu_known or self.lost_seconds > self._lost_before_interval

    def mark_complete(self, *, kills_too: bool) -> None:
        """The remainder now has what this ended task used after its last reading."""
        self.lost_seconds, self.cpu_known = self._lost_before_interval, True
        self.unread -= {Total.CPU_TIME, Total.OOM_KILLS} if kills_too else {Total.CPU_TIME}

    def add_job_memory(self, shared: int, cache: int) -> None:
        """Adds memory that is the job's and no running task's, for this sample."""
        if (now := self.gauges) and now.memory is not None:
            self.gauges = replace(
                now,
                memory=now.memory + shared,
                shared_memory=(now.shared_memory or 0) + shared,
                cache_memory=(now.cache_memory or 0) + cache,
            )
            self.peak_memory = max(self.peak_memory, now.memory + shared)
            self.ceiling = highest(self.ceiling, self.peak_memory)

    def start_interval(self) -> None:
        self.exits, self.interval_ceiling, self._lost_before_interval = [], 0, self.lost_seconds

    # Through the cgroup.

    def _measure_cgroup(
        self, meter: CgroupMeter, keeper: Process | None, table: ProcessTable, *, due: bool
    ) -> None:
        cgroup, selector, known = meter.cgroup, self.task.selector, self.processes.readings
        after_kill = not table.host_kills or table.host_kills != self.host_kills
        reading = cgroupfs.read_cgroup(cgroup, oom_kills=after_kill, peak=False)
        # Processes are moved into a standby task, which no new pid shows. So it is always listed.
        anonymous = reading.memory.anonymous if reading.memory and not self.task.standby else None
        excluded = (*selector.excluded_pids, keeper.pid) if keeper else selector.excluded_pids
        pids = self._cgroup_members.update(cgroup.processes, excluded, anonymous, table)
        if pids is None:
            self.gauges = Gauges(0)
            return
        reapers = [keeper] if keeper and self.keeper_base else []
        changed = len(pids) + len(reapers) != len(known) or not pids <= known.keys()
        if changed and not selector.cgroup and has_foreign(pids, self.membership, known, table):
            self._give_up_cgroup(meter)
            return
        if not pids and (changed or not self.read_to_the_end):
            # Only a reading from after the last process had left is final.
            reading = cgroupfs.read_cgroup(cgroup, peak=False)
        same = not changed and not reapers and self.members is self._cgroup_members.processes
        self.members, self.host_kills = self._cgroup_members.processes, table.host_kills
        self.read_to_the_end = self.read_to_the_end and not pids

        has_run = reading.cpu_time != meter.cpu_time
        meter.update_counters(reading)
        self.cpu_known = self.cpu_known or meter.cpu_time is not None
        if not cgroup.cpu or not cgroup.memory:
            self._measure_processes(keeper, table)
        elif has_run or changed:
            # With the same processes and parents, there is no reaping to account for.
            if same and self.io_known and (ios := table.proc.io_of_all(known)):
                self.processes.update_io(ios)
            else:
                self._take_pass(read_io(reapers + self.members, known, table.proc), keeper, table)
        if hidden := table.blind and not pids <= table.processes.keys():
            self.io_known, self.cpu_known = False, meter.cpu_time is not None
        if not cgroup.memory:
            self.gauges = Gauges(len(pids)) if hidden else self.gauges
            self.read_to_the_end |= not pids and cgroup.processes.has("cgroup.procs")
            return

        activity, fault_bytes = self._activity(table.vmstat), table.proc.fault_bytes
        reading = meter.add_mark(reading, activity, fault_bytes, always=due or not pids)
        bounds = meter.update_memory(reading, activity, fault_bytes)
        if due:
            meter.read_limit(cgroup.memory)
        if not bounds or not (memory := meter.memory):
            self.gauges = Gauges(len(pids))
            return
        self.read_to_the_end |= not pids
        self._update_gauges(memory, pids, table, hidden=hidden, changed=due or changed)
        # A cgroup that was only ever seen empty shows nothing of what its processes held.
        if not (pids or self.peak_memory or self.task.standby or bounds.least > memory.held):
            bounds = Bounds(0, bounds.most)
        self._update_cgroup_peak(meter, bounds)

    def _update_gauges(
        self, memory: Memory, pids: set[int], table: ProcessTable, *, hidden: bool, changed: bool
    ) -> None:
        # With none of the task's processes left, the anonymous memory is the batch system's.
        held = memory.anonymous + memory.shared if pids else memory.shared
        # The virtual size takes a file for each process, and seldom moves while memory is steady.
        last = self.gauges
        moved = (
            not last or last.processes != len(pids) or abs(held - (last.memory or 0)) > held / 20
        )
        if changed or moved or not last:
            virtual = None if hidden else sum(map(table.proc.virtual_size, pids))
        else:
            virtual = last.virtual_memory
        self.gauges = Gauges(len(pids), 0, held, virtual, memory.shared, memory.cache, memory.swap)

    def _activity(self, vmstat: VmStat) -> Activity:
        """Also counts a gap, if the I/O is unknown."""
        if not self.io_known and not (self.task.standby and not self.used):
            self.gaps += 1
        totals = self.processes.totals
        written = totals.written - totals.dirtied
        return Activity(totals.traffic, written, self.gaps, vmstat.huge_bytes, vmstat.dirtied)

    def _seek_cgroup(self, keeper: Process | None, table: ProcessTable) -> None:
        cgroup = find_own_cgroup(self.task.job_id, self.membership, self.pids(), table)
        if not cgroup:
            return
        meter = CgroupMeter.since(table.vmstat_before(self.membership.since), cgroup)
        if not is_named_for(self.task.job_id, cgroup.processes):
            self._discount_earlier_jobs(meter, cgroupfs.read_cgroup(cgroup), table)
        self.cgroup_meter, self.seeks_cgroup, self.gauges = meter, False, None
        if cgroup.cpu and cgroup.memory:
            self.processes.keep_only_io()
        self._take_exits(table)
        self._cancel_watch()
        self._measure_cgroup(meter, keeper, table, due=True)

    def _discount_earlier_jobs(
        self, meter: CgroupMeter, reading: CgroupReading, table: ProcessTable
    ) -> None:
        """A slot's cgroup may have served other jobs, so it counts on from what `/proc` showed."""
        meter.update_counters(reading)
        by_processes = self.counters().cpu_time
        if meter.cpu_time is None or meter.cpu_time > by_processes * 1.02 + 0.1:
            meter.base = meter.counters().beyond(Counters(cpu_time=by_processes))
            if reading.memory:
                mapped = (self.gauges and self.gauges.shared_memory) or 0
                meter.base_shared = max(0, reading.memory.shared - mapped)
                meter.update_memory(reading, self._activity(table.vmstat), table.proc.fault_bytes)

    def _give_up_cgroup(self, meter: CgroupMeter) -> None:
        self.former_cgroup, self.cgroup_meter = meter.counters(), None
        self.floors |= _CGROUP_TOTALS
        self._update_peak(UNBOUNDED)
        self._cancel_watch()

    # Through /proc.

    def _measure_processes(self, keeper: Process | None, table: ProcessTable) -> None:
        members = [keeper, *self.members] if keeper and self.keeper_base else self.members
        read = read_in_full(members, self.processes.readings, table.proc)
        self._take_pass(read, keeper, table)
        # A task that is first seen with no process may have run already, so its use is unknown.
        self.cpu_known = self.cpu_known or bool(read.readings)
        self.gauges, bounds = self.proc_memory.read(
            read.stats, self.processes, table, has_peers=self.task.has_peers
        )
        if not (self.cgroup_meter and self.cgroup_meter.cgroup.memory):
            self._update_peak(bounds)

    def _is_hidden(self, keeper: Process | None, table: ProcessTable) -> bool:
        if self.membership.gid is not None and not (self.members or keeper):
            return True
        keepers = self.membership.keeper[:1] if self.membership.keeper else ()
        return any(map(table.hides, [*self.processes.readings, *keepers]))

    def _take_pass(self, read: Pass, keeper: Process | None, table: ProcessTable) -> None:
        # A process that has exited must get its last reading before it is found to be missing.
        if (watch := self.watch) and (watch.survivors or watch.process.pid not in read.readings):
            self._take_exits(table)
        if keeper and self.keeper_base and keeper.pid in read.readings:
            read.stats.pop(keeper.pid, None)
            read.readings[keeper.pid] = reaped_since(self.keeper_base, read.readings[keeper.pid])
            read.readings[keeper.pid].final = self.exited is not None
        self._update_processes(read.readings, table.now)
        if read.denied:
            self.io_known = False
            table.warn_once(
                "the I/O of other users' and set-uid processes is unknown; "
                "the agent needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH to read it"
            )
        elif not self.io_known:
            self.io_known = any(reading.io_fresh for reading in read.readings.values())

    def _update_processes(self, readings: dict[int, Reading], tick: int) -> None:
        if not self.processes.readings and readings and not self.exited and not self.task.standby:
            self.started_at = min(reading.start for reading in readings.values())
        lost = self.processes.update(readings)
        if lost and not (self.exited and tick <= self.exited[1] + CLEAN_UP_TIME):
            self.lost_seconds += lost * max(1, tick - self.read_at) / TICKS_PER_SECOND
            self.floors, self.gaps = self.floors | IO_TOTALS, self.gaps + 1
            if not (self.cgroup and self.cgroup.memory):
                self._update_peak(UNBOUNDED)
        self.read_at = max(self.read_at, tick)

    # Exits, which the watcher's thread has read.

    def _take_exits(self, table: ProcessTable) -> None:
        if not (watch := self.watch):
            return
        for end in watch.watcher.take(watch):
            self._take_exit(end, watch.reaper, table)
            self.exits.append(end)
            self._cgroup_members = CgroupMembers(self.membership.since)
        if watch.pidfd < 0 and not watch.exits:
            self.watch = None

    def _take_exit(self, end: Exit, reaper: Process | None, table: ProcessTable) -> None:
        meter, readings = self.cgroup_meter, end.readings
        if readings is not None:
            if reaper and self.keeper_base and reaper.pid in readings:
                readings[reaper.pid] = reaped_since(self.keeper_base, readings[reaper.pid])
                readings[reaper.pid].final = True
            elif reaper and not self.task.standby and self.wait_status is None:
                self.wait_status = end.wait_status
            if meter and meter.cgroup.cpu and meter.cgroup.memory:
                ProcessCounters(readings).keep_only_io()
            if any(reading.final and not reading.io_fresh for reading in readings.values()):
                self.floors, self.gaps = self.floors | IO_TOTALS, self.gaps + 1
            self.exited = None
            self._update_processes(readings, end.tick)
        if not self.task.standby:
            self.exited = end.time, end.tick
        if end.emptied:
            zombies = {pid: last for pid, last in self.processes.readings.items() if last.final}
            self._update_processes(zombies, end.tick)
        if meter and (reading := end.cgroup):
            meter.update_counters(reading)
            has_cpu_time = reading.cpu_time is not None or not meter.cgroup.cpu
            self.read_to_the_end = end.emptied and has_cpu_time
            if meter.cgroup.memory and not meter.is_outdated(reading):
                activity = self._activity(end.vmstat)
                if bounds := meter.update_memory(reading, activity, table.proc.fault_bytes):
                    self._update_cgroup_peak(meter, bounds)
                else:
                    self.read_to_the_end = False

    def _cancel_watch(self) -> None:
        if self.watch:
            self.watch.watcher.remove(self.watch)
        self.watch = None

    def _update_peak(self, bounds: Bounds) -> None:
        if bounds.least > self.peak_memory:
            self.peak_memory = bounds.least
        if (most := bounds.most) is None:
            self.ceiling = self.interval_ceiling = None
            return
        if self.ceiling is not None and most > self.ceiling:
            self.ceiling = most
        if self.interval_ceiling is not None and most > self.interval_ceiling:
            self.interval_ceiling = most

    def _update_cgroup_peak(self, meter: CgroupMeter, bounds: Bounds) -> None:
        self._update_peak(bounds)
        # The kernel's high-water mark covers the cgroup's whole life, whatever the agent missed.
        if self.ceiling is None and meter.peak_charge:
            self.ceiling = max(meter.peak_charge, self.peak_memory)
