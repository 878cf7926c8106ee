"""A Slurm node as a fixture tree, with the survey and the tracker that read it."""

import re
import shutil
from pathlib import Path

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.processes.table import MAX_NEW_PIDS, ProcessTable
from drmon_agents.host.tracking.starts import Starts
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_agents.systems.slurm.node.survey import SlurmNode
from drmon_bus.config.settings import HostSettings
from tests.harness.host.trees import FakeProc, v2_cgroup, write

RECORDINGS = Path(__file__).parents[2] / "recordings/slurm"
SCOPE = "sys/fs/cgroup/system.slice/slurmstepd.scope"
MB, BOOT = 2**20, 1_700_000_000


class SlurmHost(FakeProc):
    def __init__(self, root):
        super().__init__(root)
        write(root, {"proc/stat": f"btime {BOOT}", "proc/sys/kernel/hostname": "n07.example"})
        self.state, self.tasks = {}, None

    def stepd(self, pid, step, start=500, uid=0, parent=1):
        title = f"slurmstepd: [{step}]  "
        self.add(pid, parent=parent, start=start, uid=uid, name="slurmstepd", title=title)

    def restart(self, **options):
        self.node, self.table = (
            SlurmNode(HostSettings(), self.root),
            ProcessTable(ProcFs(self.root)),
        )
        self.saved = SavedState(self.state)
        self.tasks = TaskTracker("node", self.saved, **options)

    def sample(self, watched=(), missed=None):
        """Returns the live tasks by `JOB/TASK`, and puts the newly ended ones in `ended`."""
        if not self.tasks:
            self.restart()
        survey = self.node.survey()
        self.table.refresh()
        records = self.tasks.update(survey, self.table, BOOT + 99.0, Starts(watched, missed or {}))
        self.tasks.save(everything=True)
        state = self.state | self.saved.take_changes()
        self.state = {key: each for key, each in state.items() if each}
        self.ended = {record.task.task_id: record.task for record in records}
        return {f"{usage.job_id}/{usage.task_id}": usage for usage in self.tasks.usage()}

    def replay(self, name, without=()):
        """Lay out a recording's processes. Each memory cgroup holds a megabyte for each pid."""
        for block in (RECORDINGS / name).read_text().split("## ")[1:]:
            head = re.match(r"pid=(\d+) ppid=(\d+) uid=(\d+) cmd=(.*)", block)
            pid, parent, uid = map(int, head.groups()[:3])
            name = head[4].split()[0].rstrip(":").rpartition("/")[2]
            self.add(pid, parent=parent, start=pid, uid=uid, name=name, title=head[4], cpu=7)
            environment = "\0".join(re.findall("^SLURM.*", block, re.M))
            (self.root / f"proc/{pid}/environ").write_text(environment)
            for controller, path in re.findall(r"^\d+:(\w+):/(.*)", block, re.M):
                folder = self.root / "sys/fs/cgroup" / controller / path
                if controller in without:
                    continue
                if not (folder / "cgroup.procs").exists():
                    stat = f"total_cache 0\ntotal_rss {pid * MB}\ntotal_shmem 0"
                    files = {"memory": {"memory.stat": stat}, "cpuacct": {"cpuacct.usage": 10**9}}
                    write(folder, {"cgroup.procs": "", **files.get(controller, {})})
                with open(folder / "cgroup.procs", "a") as procs:
                    print(pid, file=procs)

    def job(self, name="job_12", **figures):
        v2_cgroup(self.root / SCOPE / name, **figures)

    def part(self, path, job="job_12", **figures):
        v2_cgroup(self.root / SCOPE / job / path, **figures)

    def parallel_job(self, job="job_12"):
        """A batch script and ranks 4 and 5, which have used 1, 10 and 30 seconds."""
        self.job(job, cpu=41.5, anon=70 * MB, cache=900 * MB, shmem=5 * MB, memory_max=2000 * MB)
        self.stepd(20, "12.batch")
        self.add(21, parent=20, start=510)
        self.part("step_batch/slurm", job, pids=[20], cpu=0.25, anon=3 * MB)
        self.part("step_batch/user/task_0", job, pids=[21], cpu=1, anon=MB)
        self.stepd(30, "12.0", start=600)
        self.part("step_0/slurm", job, pids=[30], cpu=0.25, anon=3 * MB)
        self.part("step_0/user/task_special", job)
        for pid in (34, 35):
            self.add(pid, parent=30, start=610, read=pid)
        figures = {"anon": 40 * MB, "cache": 900 * MB, "shmem": 5 * MB, "memory_swap_current": MB}
        self.part("step_0/user/task_4", job, pids=[34], cpu=10, **figures)
        self.part("step_0/user/task_5", job, pids=[35], cpu=30, anon=23 * MB)

    def end_step(self):
        shutil.rmtree(self.root / SCOPE / "job_12/step_0")
        for pid in (30, 34, 35):
            self.remove(pid)


#: A tick at which every process is too old to be read again soon.
LATER = 1000 * TICKS_PER_SECOND
RANK = "step_0/user/task_5"


class QuietHost(SlurmHost):
    """The test sets its pid state, and must patch `ProcFs` to return that."""

    def __init__(self, root):
        super().__init__(root)
        self.pid_state = PidState(100, 100)
        self.set_clock(LATER)

    def start_many(self):
        """Hands out more pids than the agent checks one by one."""
        self.pid_state = PidState(self.pid_state.last_pid + MAX_NEW_PIDS + 1, 100)

    def settle(self):
        for _ in range(3):
            self.sample()

    def rank(self, pids, **figures):
        self.part(RANK, pids=pids, **{"cpu": 30, "anon": 23 * MB, **figures})
