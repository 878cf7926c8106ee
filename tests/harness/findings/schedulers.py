"""Each batch system's way to ask for a job, to start its ranks, and to say how it ended."""

import contextlib
import re
from dataclasses import dataclass

from tests.harness import mpi
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab

SLOTS = 96
MPIRUN = f"{mpi.MPIRUN} -x ACTOR_FILES"


@dataclass
class Request:
    ranks: int = 1
    #: For each rank.
    cpus: int = 1
    #: Null spreads an even number of ranks over both nodes.
    host: str | None = "node1"
    minutes: float = 3
    #: For each CPU.
    mib: int | None = None
    tasks: int | None = None
    user: str = "alice"
    #: More of the batch system's own options.
    options: str = ""


class Slurm:
    system, task_variable = "slurm", "SLURM_ARRAY_TASK_ID"

    def __init__(self, lab):
        self.lab = lab
        self.has_cgroups = "ConstrainRAMSpace=yes" in (lab.folder / "etc/cgroup.conf").read_text()

    def submit(self, script, name, asked):
        flags = ["-J", name, "-t", asked.minutes, "-n", asked.ranks, "-c", asked.cpus]
        flags += (
            ["-N1", "-w", asked.host]
            if asked.host
            else ["-N2", f"--ntasks-per-node={asked.ranks // 2}"]
        )
        flags += [f"--mem-per-cpu={asked.mib}M"] if asked.mib else []
        flags += [f"--array=1-{asked.tasks}"] if asked.tasks else []
        flags += ["--no-requeue", "-o", f"{script}.out", *asked.options.split()]
        return self.lab.sbatch(*flags, script, where=f"{asked.user}@master")

    def launch(self, phases):
        return f"srun ./actor {phases}"

    def cancel(self, job, user):
        self.lab.run("master" if user == "root" else f"{user}@master", "scancel", job)

    def killed_for_memory(self, job):
        return "OUT_OF_MEMORY" in self.lab.run(
            "master", "sacct", "-nP", "-j", job.id, "-o", "State"
        )

    def task_of(self, line):
        """The id of the task that wrote this line of an actor's log, if `launch` started it."""
        return f"{line['step']}.{line['rank']}"


class GridEngine:
    system, task_variable, has_cgroups = "gridengine", "SGE_TASK_ID", False

    def __init__(self, lab):
        self.lab = lab
        lab.amend(["-sq", "all.q"], "-Mq", slots=SLOTS)

    def submit(self, script, name, asked):
        flags = ["-N", name, "-l", f"h_rt={round(60 * asked.minutes)}", "-r", "n"]
        flags += ["-q", f"all.q@{asked.host}"] if asked.host else ["-q", "all.q"]
        if (slots := asked.ranks * asked.cpus) > 1:
            flags += ["-pe", "smp" if asked.host else "rr", slots]
            flags += [] if asked.host else ["-masterq", "all.q@node1"]
        flags += ["-l", f"h_vmem={asked.mib}M"] if asked.mib else []
        flags += ["-t", f"1-{asked.tasks}"] if asked.tasks else []
        flags += ["-wd", script.parent, "-j", "y", "-o", f"{script}.out", *asked.options.split()]
        submitted = self.lab.run(f"{asked.user}@master", "qsub", "-terse", *flags, script)
        return submitted.strip().partition(".")[0]

    def launch(self, phases):
        start = "/usr/bin/qrsh -inherit -nostdin -cwd -v ACTOR_FILES,ACTOR_RANK=$rank $host"
        return (
            "rank=0\n"
            "while read -r host slots _; do\n"
            "    for ((i = 0; i < slots; i++)); do\n"
            f"        {start} ./actor {phases} & rank=$((rank + 1))\n"
            "    done\n"
            'done <"$PE_HOSTFILE"\n'
            "while ((rank--)); do wait -n || exit; done"
        )

    def cancel(self, job, user):
        self.lab.run("master" if user == "root" else f"{user}@master", "qdel", job)

    def killed_for_memory(self, job):
        """The execd kills for the sum of a job's processes, and the kernel refuses one process."""
        logs = "".join(log.read_text() for log in self.lab.folder.glob("spool/execd/*/messages"))
        return (
            re.search(rf"job {job.id}\b.* exceeds .*h_vmem", logs)
            or "out of memory" in job.output()
        )

    def task_of(self, line):
        """The id of the task that wrote this line of an actor's log, if `launch` started it."""
        return line["spool"].rpartition("/")[2]


_SLURM = {
    "conf": "GresTypes=gpu\nAccountingStorageTRES=gres/gpu\nPreemptType=preempt/partition_prio\n"
    "PreemptMode=CANCEL\nPartitionName=urgent Nodes=node2 PriorityTier=10",
    "node": f"Sockets=2 CoresPerSocket={SLOTS // 2} ThreadsPerCore=1 RealMemory=64000 Gres=gpu:2",
    "gres": "Name=gpu File=/dev/full\nName=gpu File=/dev/random",
    "database": True,
    "quotas": True,
}


@contextlib.contextmanager
def scheduler(system):
    """A lab of two nodes with room for all the jobs at once."""
    slurm = system == "slurm"
    with slurm_lab(**_SLURM) if slurm else gridengine_lab(nodes=2) as lab:
        yield Slurm(lab) if slurm else GridEngine(lab)
