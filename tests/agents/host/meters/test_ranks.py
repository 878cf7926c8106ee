"""mpirun's ranks, on a stand-in node. The lab tests of Slurm and Grid Engine run Open MPI."""

import signal

import pytest

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.processes.exits import Exit
from tests.harness.host.slurm_tree import SlurmHost

SECOND = TICKS_PER_SECOND
SCRIPT, LAUNCHER = 21, 22


class Node(SlurmHost):
    """One job, whose script has used 5 seconds and has started a launcher, which has used 1."""

    def __init__(self, root, cgroups):
        super().__init__(root)
        self.cgroups, self.live, self.ends, self.kills = cgroups, {}, [], 0
        self.stepd(20, "12.batch")
        self.run(SCRIPT, 20, cpu=5)
        self.run(LAUNCHER, SCRIPT, "mpirun", cpu=1)

    def run(self, pid, parent, name="solve", environment="", cpu=0, start=None):
        start = start or 500 + pid
        self.live[pid] = {"parent": parent, "name": name, "start": start, "reaped": 0}
        self.use(pid, cpu)
        (self.root / f"proc/{pid}/environ").write_text(environment.replace(" ", "\0"))

    def rank(self, pid, rank, parent=LAUNCHER, more="", **options):
        self.run(pid, parent, environment=f"OMPI_COMM_WORLD_RANK={rank} {more}", **options)

    def use(self, pid, cpu):
        """A process reads a byte for each tick."""
        own = self.live[pid]
        own["cpu"] = cpu * SECOND
        self.add(pid, **own, read=own["cpu"] + own["reaped"])

    def reap(self, pid):
        gone = self.live.pop(pid)
        self.remove(pid)
        parent = self.live[gone["parent"]]
        parent["reaped"] += gone["cpu"] + gone["reaped"]
        self.use(gone["parent"], parent["cpu"] // SECOND)

    def look(self):
        """The running parts' CPU times by id. The whole task must have all that was used."""
        used = sum(own["cpu"] + own["reaped"] for own in self.live.values())
        if self.cgroups:
            self.job(cpu=used / SECOND, kills=self.kills)
            figures = {"cpu": used / SECOND, "anon": 2**20, "kills": self.kills}
            self.part("step_batch/user/task_0", pids=list(self.live), **figures)
        self.set_clock(ProcFs(self.root).uptime() + SECOND)
        self.sample()
        self.ends += self.ended.values()
        whole, *self.parts = self.tasks.usage()
        assert (whole.part_of, whole.cpu_time, whole.read_bytes) == (None, used / SECOND, used)
        if self.parts:
            assert sum(part.read_bytes for part in self.parts + self.ends) == used
        return {part.task_id.removeprefix("batch.0/"): part.cpu_time for part in self.parts}


@pytest.fixture(params=[True, False], ids=["cgroup v2", "no cgroups"])
def node(request, tmp_path):
    return Node(tmp_path, request.param)


@pytest.mark.parametrize(
    ("launcher", "environment"),
    [
        ("orted", "OMPI_COMM_WORLD_RANK=7 PMIX_RANK=7 SLURM_PROCID=0"),
        ("prterun", "OMPI_COMM_WORLD_RANK=7 PMIX_NAMESPACE=prterun-n07-22@1"),
        ("hydra_pmi_proxy", "PMI_RANK=7 MPI_LOCALRANKID=0"),
        ("hydra_pmi_proxy", "PMI_ID=7 PMI_PORT=n07:4000 MPI_LOCALRANKID=0"),
    ],
)
def test_a_wrapper_is_one_rank_with_its_children(node, launcher, environment):
    node.run(LAUNCHER, SCRIPT, launcher, cpu=1)
    node.run(30, LAUNCHER, "wrapper.sh", environment, cpu=2)
    node.run(31, 30, "solve", environment, cpu=10)
    assert node.look() == {"batch.0": 6, "mpi.7": 12}
    assert [(p.rank, p.part_of, p.processes) for p in node.parts] == [
        (None, "batch.0", 2),
        (7, "batch.0", 2),
    ]
    node.reap(31)
    node.run(32, 30, "solve", environment, cpu=3)
    assert node.look() == {"batch.0": 6, "mpi.7": 15}


@pytest.mark.parametrize(
    "environment",
    [
        "PMIX_RANK=3 PMI_RANK=3 SLURM_PROCID=3",
        "OMPI_COMM_WORLD_RANK=",
        "OMPI_COMM_WORLD_RANK=-1",
        "OMPI_COMM_WORLD_RANK=٣",
        "OMPI_COMM_WORLD_RANK=secret",
        f"OMPI_COMM_WORLD_RANK={'9' * 5000}",
    ],
    ids=range(6),
)
def test_an_environment_that_declares_no_rank(node, environment):
    node.run(30, LAUNCHER, environment=environment)
    assert node.look() == {}


def test_a_helper_that_only_inherits_a_rank_is_none(node):
    node.rank(LAUNCHER, 4, SCRIPT, name="mpirun")
    node.rank(30, 4, name="ssh")
    assert node.look() == {}


def test_no_environment_is_read_without_a_launcher(node, monkeypatch):
    monkeypatch.delattr(ProcFs, "environment")
    node.run(LAUNCHER, SCRIPT, "make")
    node.rank(30, 0)
    assert node.look() == {}


def test_a_script_that_execs_mpirun_and_a_rank_that_has_yet_to_exec(node):
    node.run(LAUNCHER, SCRIPT, "bash", cpu=1)
    node.look()
    node.run(LAUNCHER, SCRIPT, "mpirun", cpu=1)
    node.run(30, LAUNCHER, "mpirun")
    assert node.look() == {}
    node.rank(30, 0, cpu=4)
    assert node.look() == {"batch.0": 6, "mpi.0": 4}


def test_launches_at_once_and_in_turn_through_restarts(node):
    node.run(23, SCRIPT, "mpirun")
    node.rank(30, 0, cpu=10, more="PMIX_NAMESPACE=secret")
    node.rank(31, 0, 23, cpu=20)
    assert node.look() == {"batch.0": 6, "mpi.0": 10, "mpi2.0": 20}
    starts = [part.start_time for part in node.parts]
    node.restart()
    node.look()
    assert [part.start_time for part in node.parts] == starts
    assert "secret" not in repr((node.parts, node.state))

    # While the agent is down, a rank works on and ends, and another comes and goes.
    node.use(30, 13)
    node.rank(32, 1, cpu=4)
    for pid in (30, 32, LAUNCHER):
        node.reap(pid)
    node.restart()
    assert node.look() == {"batch.0": 13, "mpi2.0": 20}
    assert [(t.task_id, t.cpu_time, t.stale) for t in node.ends] == [("batch.0/mpi.0", 10, True)]
    assert "cpuTime" in node.ends[0].floors

    node.restart()
    node.rank(33, 0, 23, cpu=2, more="PMIX_NAMESPACE=spawned")
    assert node.look() == {"batch.0": 13, "mpi2.0": 20, "mpi3.0": 2}


def test_parts_end_with_their_task_and_leave_nothing_saved(tmp_path):
    node = Node(tmp_path, cgroups=False)
    node.rank(30, 0, cpu=10)
    node.look()
    for pid in (20, *node.live):
        node.remove(pid)
    assert node.sample() == {}
    assert set(node.ended) == {"batch.0", "batch.0/mpi.0"}
    assert node.state == {}


@pytest.mark.parametrize(
    ("statuses", "kills", "victims"),
    [
        ((signal.SIGKILL, signal.SIGKILL), 1, [1]),
        ((137 << 8, signal.SIGTERM), 1, [1]),
        ((None, None), 1, [1]),
        ((0, signal.SIGKILL), 1, [0]),
        ((signal.SIGSEGV, signal.SIGTERM), 1, []),
        ((signal.SIGKILL, signal.SIGKILL), 0, []),
    ],
)
def test_a_kill_for_memory_goes_to_the_first_rank_that_was_killed(
    tmp_path, statuses, kills, victims
):
    """Rank 1 exits first. The cgroup has had a kill already, before mpirun."""
    node = Node(tmp_path, cgroups=True)
    node.kills = 1
    node.rank(30, 0, cpu=1)
    node.rank(31, 1, cpu=1)
    node.look()
    node.kills += kills
    node.look()
    (split,) = node.tasks._ranks._splits.values()
    for time, (meter, status) in enumerate(
        zip(reversed(split.ranks.values()), statuses, strict=True)
    ):
        meter.exits, meter.wait_status = [Exit(time=time, tick=0, step_kills=node.kills)], status
        node.reap(meter.membership.leader[0])
    node.look()
    assert [task.rank for task in node.ends if task.oom_kills] == victims
