"""Real Open MPI jobs, on this machine or across a lab's hosts."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.harness.waiting import need, wait_for

MIB = 2**20
SOURCE = Path(__file__).with_name("mpi.c")
#: For a job's script. mpirun finds the allocation, and starts its daemons with srun or qrsh. A
#: lab's hosts share /dev/shm and /tmp and have fewer CPUs than they claim, so ranks talk by TCP.
#: Each has its own TMPDIR: a starting mpirun removes the session folder that another is making.
MPIRUN = (
    "env TMPDIR=$(mktemp -dp ${TMPDIR:-$HOME}) mpirun --allow-run-as-root --oversubscribe"
    " --bind-to none --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1"
)


def build(folder, source=SOURCE):
    """Compile a C program into a folder, and return its path."""
    need("mpirun", "openmpi-bin")
    need("gcc", "gcc")
    program = folder / source.stem
    subprocess.run([need("mpicc", "libopenmpi-dev"), "-O1", "-o", program, source], check=True)
    program.chmod(0o755)
    return program


class Ranks:
    """One run of mpi.c, which has this folder to itself."""

    def __init__(self, folder, count):
        self.folder, self.count = folder, count
        folder.mkdir()
        folder.chmod(0o777)

    def tell(self, order):
        (self.folder / order).touch()

    def reports(self, line=0):
        """By rank: its host and its CPU time once it is ready or, in line 1, about to exit."""

        def read():
            logs = [(self.folder / f"rank{rank}").read_text() for rank in range(self.count)]
            assert all(log.count("\n") > line for log in logs)
            return [json.loads(log.split("\n")[line]) for log in logs]

        return wait_for(read, "the ranks' reports", 90)

    def wait_until_shown(self, site, job_id):
        """Return the running job, once each rank has the figures that it reports of itself."""
        reports = self.reports()

        def shown():
            job = site.job(job_id)
            ranks = ranks_of(job)
            assert sorted(ranks) == list(range(self.count)), job["tasks"]
            for number, task in ranks.items():
                assert task["machineName"] == site.lab.name(reports[number]["host"])
                # A sleeping rank still looks for its orders.
                assert (
                    -0.03
                    < task["cpuTime"] - reports[number]["cpu"]
                    < 0.1 + task_age(job, task) / 200
                )
                assert 0 < task["memory"] - 16 * MIB * (number + 1) < 16 * MIB
                assert task["writtenBytes"] == pytest.approx(MIB * (number + 1), abs=MIB / 4)
                assert task["cpuAffinity"] and not task["stale"]
            assert {task["stepId"] for task in ranks.values()} == {"mpirun"}
            return job

        return wait_for(shown, "the ranks' figures")

    def check_ends(self, job):
        """After the order to end, each rank's CPU time is its own count or a true floor."""
        reports, ranks = self.reports(1), ranks_of(job)
        assert len(ranks) == self.count and all(task["finishTime"] for task in job["tasks"])
        for number, task in ranks.items():
            lacks = reports[number]["cpu"] - task["cpuTime"]
            assert lacks > -0.1 and (lacks < 0.15 or "cpuTime" in task["floors"])
            assert (task["exitStatus"] or 0, task["terminatingSignal"]) == (0, None)
        return True


def ranks_of(job):
    numbered = [task for task in job["tasks"] if task["rank"] is not None]
    assert len({task["rank"] for task in numbered}) == len(numbered)
    return {task["rank"]: task for task in numbered}


def task_age(job, task):
    return job["updateTime"] - task["startTime"]


def watch_cluster(site):
    """Start the daemon and all agents, and return the hosts' agents. The broker must be running."""
    agents = {node: start_host_agent(site, node) for node in ("node1", "node2")}
    site.start_service("scheduler", "agent", "scheduler", "--interval", 0.5)
    site.start_daemon()
    wait_for(lambda: sum(host["hasAgent"] for host in site.get("machines")["items"]) == 2)
    return agents


def start_host_agent(site, node):
    return site.start_service(node, "agent", "host", "--interval", 0.5, where=node)
