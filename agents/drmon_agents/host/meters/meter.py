"""One task's totals, peaks and floors so far. `measure` takes the readings that go into them."""

from collections.abc import Container

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel.cgroupfs import Cgroup
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, VmStat
from drmon_agents.host.meters.cgroup_meter import ZERO, CgroupMeter, ChargeGuard, Counters
from drmon_agents.host.meters.pace import Pace
from drmon_agents.host.meters.peaks import UNBOUNDED, Activity, Bounds, highest
from drmon_agents.host.meters.proc_memory import Gauges, ProcMemory
from drmon_agents.host.node import Task
from drmon_agents.host.processes.cgroup_members import CgroupMembers
from drmon_agents.host.processes.commands import Commands
from drmon_agents.host.processes.contention import Contention
from drmon_agents.host.processes.counters import ProcessCounters, Reading, Totals
from drmon_agents.host.processes.exits import Exit, ExitWatch
from drmon_agents.host.processes.membership import Membership
from drmon_agents.host.processes.states import States
from drmon_agents.host.processes.table import HostKills, Process, ProcessTable
from drmon_schemas.enums import Total
from drmon_schemas.jobs import CGROUP_SOURCE, PROC_SOURCE

#: Seconds of CPU. Below this, only the cgroup's setup has run.
MIN_CPU_TO_HAVE_RUN = 0.01
#: Seconds of CPU. Below this, the task has only slept.
MIN_CPU_IN_USE = 0.25
#: Bytes. Less is the batch system's own, or the lag between a cgroup's figures and its parent's.
MIN_MEMORY_IN_USE = 2**20
#: Ticks. Processes that go this soon after the task's first were killed, and have used nothing.
CLEAN_UP_TIME = TICKS_PER_SECOND // 4
IO_TOTALS = frozenset({Total.READ_BYTES, Total.WRITTEN_BYTES})
CGROUP_TOTALS = frozenset({Total.CPU_TIME, Total.OOM_KILLS, Total.THROTTLED_TIME})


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
    states: States = field(default_factory=States)
    commands: Commands = field(default_factory=Commands)
    major_faults: int = 0
    proc_memory: ProcMemory = field(default_factory=ProcMemory, name="footprint")
    #: Lower and upper bounds on the task's peak memory.
    peak_memory: int = 0
    ceiling: int | None = None
    #: The same two for all of its job's tasks on this host.
    job_peak: int = 0
    job_ceiling: int | None = None
    #: The unmeasured run time, in seconds, of processes that were reaped outside the task.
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
        self.pace = Pace()
        #: The cgroup's memory stood still at the last reading, so the next may skip its mark.
        self.still = False
        self.charge_guard = ChargeGuard()
        self.watch: ExitWatch | None = None
        #: The host's OOM kills from just before the cgroup's were last read.
        self.host_kills: HostKills | None = None
        #: For an ended task: the cgroup's totals that could not be read at the end.
        self.unread: set[str] = set()
        #: Since `start_interval`: the exits that were read, and a ceiling on the memory.
        self.exits: list[Exit] = []
        self.interval_ceiling: int | None = 0
        self._lost_before_interval = self.lost_seconds
        self.cgroup_members = CgroupMembers(self.membership.since)

    @classmethod
    def of(cls, task: Task, table: ProcessTable) -> "Meter":
        selector = task.selector
        # Not from the table, which may have the name that the keeper had before its exec.
        keeper = table.proc.stat(pid) if (pid := selector.keeper_pid) else None
        if pid and keeper and keeper.name.startswith(selector.keeper_name.encode()):
            since, identity = keeper.start, (pid, keeper.start)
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

    def forget_processes(self) -> None:
        """Call this after a reboot, when the saved pids, start ticks and cgroups name others."""
        if self.cgroup_meter:
            self.former_cgroup, self.cgroup_meter = self.cgroup_meter.counters(), None
        self.used = self.is_reported()
        self.membership = Membership(gid=None, since=0, keeper=None)
        self.processes.update({})
        if not self.exited:
            self.floors |= CGROUP_TOTALS | IO_TOTALS
            self.update_peak(UNBOUNDED)
        self.contention.forget_threads()
        self.gauges, self.seeks_cgroup = Gauges(0), False

    @property
    def cgroup(self) -> Cgroup | None:
        return self.cgroup_meter.cgroup if self.cgroup_meter else None

    @property
    def source(self) -> str:
        """A cgroup may only list processes, as v1's freezer does."""
        own = self.cgroup_meter
        return CGROUP_SOURCE if own and (own.cgroup.cpu or own.cgroup.memory) else PROC_SOURCE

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

    def own_cpu_time(self) -> float:
        """Without the remainder, which comes in lumps and is not its threads' work."""
        if (own := self.cgroup_meter) and own.cpu_time is not None:
            return own.cpu_time - own.base.cpu_time
        return self.processes.totals.cpu / TICKS_PER_SECOND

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

    # For `measure`, which takes the readings.

    def activity(self, vmstat: VmStat) -> Activity:
        """Also counts a gap, if the I/O is unknown."""
        if not self.io_known and not (self.task.standby and not self.used):
            self.gaps += 1
        totals = self.processes.totals
        written = totals.written - totals.dirtied
        return Activity(totals.traffic, written, self.gaps, vmstat.huge_bytes, vmstat.dirtied)

    def update_processes(self, readings: dict[int, Reading], tick: int) -> None:
        if not self.processes.readings and readings and not self.exited and not self.task.standby:
            self.started_at = min(reading.start for reading in readings.values())
        lost = self.processes.update(readings)
        if lost and not (self.exited and tick <= self.exited[1] + CLEAN_UP_TIME):
            self.lost_seconds += lost * max(1, tick - self.read_at) / TICKS_PER_SECOND
            self.floors, self.gaps = self.floors | IO_TOTALS, self.gaps + 1
            if not (self.cgroup and self.cgroup.memory):
                self.update_peak(UNBOUNDED)
        self.read_at = max(self.read_at, tick)

    def update_major_faults(self) -> None:
        if (by_processes := self.processes.totals.major_faults) > self.major_faults:
            self.major_faults = by_processes
        if (own := self.cgroup_meter) and own.memory and own.memory.major_faults:
            by_cgroup = own.memory.major_faults - own.base_major_faults
            self.major_faults = max(self.major_faults, by_cgroup)

    def update_peak(self, bounds: Bounds) -> None:
        if bounds.least > self.peak_memory:
            self.peak_memory = bounds.least
        if (most := bounds.most) is None:
            self.ceiling = self.interval_ceiling = None
            return
        if self.ceiling is not None and most > self.ceiling:
            self.ceiling = most
        if self.interval_ceiling is not None and most > self.interval_ceiling:
            self.interval_ceiling = most
