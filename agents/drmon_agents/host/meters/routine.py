"""What a meter worked out at its last sample, and may use again while nothing has changed."""

from msgspec import Struct

from drmon_agents.host.kernel.procfs import PidState
from drmon_agents.host.processes.exits import Exit, ExitWatch, ExitWatcher
from drmon_agents.host.processes.table import HostKills, Process


class Routine(Struct):
    #: The task's processes, parents first.
    members: list[Process] = []
    #: All that those were worked out from, if they may be used again.
    grounds: object = None
    #: What its cgroup listed, if the cgroup's anonymous memory has not moved since before that.
    pids: set[int] | None = None
    #: The tick at which to list it again in any case.
    relist_at: int = 0
    #: The host's, from before that listing was last known to hold.
    pid_state: PidState | None = None
    #: The host's, from before the cgroup's OOM kills were last read.
    kills: HostKills | None = None
    #: The `io` of each member, if all were read at the last pass and nothing else is in the ledger.
    io_files: list[str] = []
    watch: ExitWatch | None = None
    exits_of: ExitWatcher | None = None
    #: The tick at which to read the reaper's counters again.
    recount_at: int = 0
    #: For its job to collect: its exits, and a ceiling on what it has held since the last time.
    exits: list[Exit] = []
    rise: int | None = 0
    #: Its traffic, writes, gaps and missed seconds at that time.
    collected: tuple[int, int, int, float] = 0, 0, 0, 0.0
    #: Of an ended task: the counters of its cgroup that were not read at the end.
    unread: set[str] = set()
