"""Submits scripts to each batch system, and reads its accounting: sacct, or the accounting file."""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.harness import drivers
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.waiting import wait_for

SLOTS = 96
UNITS = {"K": 2**10, "M": 2**20, "G": 2**30}


@dataclass
class Record:
    """A step, or the part of an attempt in which it had one size."""

    start: int
    end: int
    state: str
    exit_status: int
    cpu_time: float
    hosts: list
    slots: int = 0
    slot_time: int = 0
    suspended: int | None = None
    name: str = ""
    tasks: int = 0
    memory: int | None = None
    time_limit: int | None = None


@dataclass
class Attempt:
    sizes: list = field(default_factory=list)
    steps: dict = field(default_factory=dict)


@dataclass
class Entry:
    """One job or task of an array."""

    name: str = ""
    array: str | None = None
    task: int | None = None
    submitted: int | None = None
    attempts: list = field(default_factory=list)


def _seconds(text):
    return sum(float(part) * 60**i for i, part in enumerate(reversed(text.split(":"))))


class Slurm(drivers.Slurm):
    system, prefix, task_variable = "slurm", "#SBATCH", "SLURM_ARRAY_TASK_ID"
    log_name = "$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}"

    def __init__(self, lab):
        super().__init__(lab)
        self.has_cgroups = "ConstrainRAMSpace=yes" in (lab.folder / "etc/cgroup.conf").read_text()

    def options(self, name, host, minutes, mib, ranks, tasks, at_once):
        yield f"--job-name={name} --time={minutes} --requeue --output=%x.out --open-mode=append"
        yield f"--nodelist={host}" if host else f"--nodes=2 --ntasks-per-node={ranks // 2}"
        if host and ranks > 1:
            yield f"--ntasks={ranks}"
        if mib:
            yield f"--mem={mib}M"
        if tasks:
            yield f"--array=1-{tasks}%{at_once}"

    def on_each_slot(self, command):
        return f"./work run srun {command}"

    def submit_script(self, path):
        """Only sbatch's command line, or a cancellation, shows an array's size.

        Wave 2 leaves it out of the command line.
        """
        typed = [] if path.stem.endswith("-2") else re.findall(r"--array=\S+", path.read_text())
        return self.lab.run("lab@master", "sbatch", "--parsable", *typed, path).strip()

    def cancel_tasks(self, job, first, last):
        self.cancel(f"{job}_[{first}-{last}]")

    def shrink(self, job):
        self._own("update", f"JobId={job}", "NodeList=node1")

    def is_empty(self, host=None):
        return not self.lab.run("master", "squeue", "-h", *(["-w", host] if host else []))

    def forget_ended_jobs(self):
        with (self.lab.folder / "etc/slurm.conf").open("a") as conf:
            conf.write("MinJobAge=2\n")
        self._admin("reconfigure")
        wait_for(lambda: not self.lab.run("master", "squeue", "-h", "-t", "all"), "a purge", 180)

    def accounting(self):
        names = "JobIDRaw JobID JobName Submit Start End State ExitCode TotalCPU NodeList AllocCPUS"
        names = [*names.split(), "CPUTimeRAW", "Suspended", "NTasks", "AllocTRES", "TimelimitRaw"]
        sacct = ["sacct", "-a", "-D", "-n", "-P", "-S", "now-1days", "-o", ",".join(names)]
        entries = defaultdict(Entry)
        for line in self.lab.run("master", "env", "SLURM_TIME_FORMAT=%s", *sacct).splitlines():
            row = dict(zip(names, line.split("|"), strict=True))
            if not row["NodeList"].startswith("node"):
                continue
            assert row["End"].isdigit(), f"sacct has no end yet: {line}"
            job_id, _, step = row["JobIDRaw"].partition(".")
            entry, record = entries[job_id], self._record(row)
            if step:
                entry.attempts[-1].steps[step] = record
                continue
            if not entry.attempts:
                entry.name, entry.submitted = record.name, int(row["Submit"])
            if "_" in row["JobID"]:
                entry.array, task = row["JobID"].split("_")
                entry.task = int(task)
            if not entry.attempts or entry.attempts[-1].sizes[-1].state != "RESIZING":
                entry.attempts.append(Attempt())
            elif record.start < (resized := entry.attempts[-1].sizes[-1].end):
                # 22.05 can give each size the start of the first.
                record.slot_time -= record.slots * (resized - record.start)
                record.start = resized
            entry.attempts[-1].sizes.append(record)
        return dict(entries)

    @staticmethod
    def _record(row):
        memory = re.search(r"mem=([\d.]+)([KMG])", row["AllocTRES"])
        return Record(
            start=int(row["Start"]),
            end=int(row["End"]),
            state=row["State"].split()[0],
            exit_status=int(row["ExitCode"].split(":")[0]),
            cpu_time=_seconds(row["TotalCPU"]),
            hosts=[f"node{digit}" for digit in re.findall(r"\d", row["NodeList"])],
            slots=int(row["AllocCPUS"]),
            slot_time=int(row["CPUTimeRAW"]),
            suspended=int(_seconds(row["Suspended"])),
            name=row["JobName"],
            tasks=int(row["NTasks"] or 0),
            memory=memory and int(float(memory[1]) * UNITS[memory[2]]),
            time_limit=60 * int(row["TimelimitRaw"] or 0),
        )


class GridEngine(drivers.GridEngine):
    system, prefix, task_variable = "gridengine", "#$", "SGE_TASK_ID"
    log_name = "$JOB_ID.$SGE_TASK_ID-$RESTARTED"
    has_cgroups = False
    #: By the `failed` field, in sacct's words.
    _STATES = {"25": "REQUEUED", "37": "TIMEOUT", "100": "CANCELLED"}

    def __init__(self, lab):
        super().__init__(lab)
        lab.amend(["-sq", "all.q"], "-Mq", slots=SLOTS)

    def options(self, name, host, minutes, mib, ranks, tasks, at_once):
        yield f"-N {name} -l h_rt={round(60 * minutes)} -r y -cwd -j y -o {name}.out"
        yield f"-q all.q@{host}" if host else "-q all.q -masterq all.q@node1"
        if ranks > 1:
            yield f"-pe {'smp' if host else 'rr'} {ranks}"
        if mib:
            yield f"-l h_rss={mib}M"
        if tasks:
            yield f"-t 1-{tasks} -tc {at_once}"

    def on_each_slot(self, command):
        launch = f"./work run /usr/bin/qrsh -inherit -nostdin -v WORK_LOG $host $PWD/{command}"
        return (
            "while read -r host slots _; do\n"
            f"    for ((i = 0; i < slots; i++)); do {launch} & done\n"
            'done <"$PE_HOSTFILE"\nwait'
        )

    def submit_script(self, path):
        return self._own("qsub", "-terse", path).strip().partition(".")[0]

    def cancel_tasks(self, job, first, last):
        self._own("qdel", job, "-t", f"{first}-{last}")

    def is_empty(self, host=None):
        where = ["-q", f"all.q@{host}"] if host else []
        return not self.lab.run("master", "qstat", "-u", "*", *where)

    def forget_ended_jobs(self):
        """Grid Engine never lists ended jobs."""

    def accounting(self):
        """Reads the file, since qacct does not show which lines are those of parallel tasks."""
        entries, slaves = defaultdict(Entry), defaultdict(list)
        for line in (self.lab.folder / "root/default/common/accounting").read_text().splitlines():
            if line.startswith("#"):
                continue
            row = line.split(":")
            job_id = row[5] if row[35] == "0" else f"{row[5]}.{row[35]}"
            if row[41] != "NONE":
                slaves[job_id].append(self._record(row))
            elif row[9] != "0":
                entry = entries[job_id]
                entry.name, entry.submitted = row[4], entry.submitted or int(row[8])
                if row[35] != "0":
                    entry.array, entry.task = row[5], int(row[35])
                entry.attempts.append(Attempt([self._record(row)]))
        for job_id, entry in entries.items():
            whole = entry.attempts[-1].sizes[0]
            whole.cpu_time += sum(slave.cpu_time for slave in slaves[job_id])
            whole.hosts = sorted({*whole.hosts, *(slave.hosts[0] for slave in slaves[job_id])})
        return dict(entries)

    def _record(self, row):
        start, end, slots, status = (int(row[place]) for place in (9, 10, 34, 12))
        asked = dict(re.findall(r"(h_\w+)=(\d+)", row[39]))
        return Record(
            start=start,
            end=end,
            state=self._STATES.get(row[11], "FAILED" if status else "COMPLETED"),
            exit_status=status,
            cpu_time=float(row[36]),
            hosts=[row[1]],
            slots=slots,
            slot_time=slots * (end - start),
            # h_rss limits each process, and so sets nothing aside for a job of several slots.
            memory=int(asked["h_rss"]) * UNITS["M"] if "h_rss" in asked and slots == 1 else None,
            time_limit=int(asked["h_rt"]),
        )


@contextlib.contextmanager
def scheduler(system):
    """A lab of two nodes with room for all the jobs at once."""
    if system == "slurm":
        node = f"Sockets=2 CoresPerSocket={SLOTS // 2} ThreadsPerCore=1 RealMemory=64000"
        with slurm_lab(node=node, database=True) as lab:
            yield Slurm(lab)
    else:
        with gridengine_lab(nodes=2) as lab:
            yield GridEngine(lab)
