"""A stand-in for Slurm's commands, wired through the agent's own code to a daemon's fold."""

import re
import time
from collections import Counter
from pathlib import Path

from msgspec import to_builtins

from drmon_agents.scheduler.commands import Output
from drmon_agents.scheduler.tracker import JobTracker
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.parse import sacct
from drmon_agents.systems.slurm.parse.squeue import COLUMNS, Row
from drmon_agents.systems.slurm.poll import SlurmScheduler
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.codec import check_report
from drmon_schemas.reports import Accounting
from tests.harness.daemon.bench import Bench
from tests.harness.saved_state import Disk

RECORDINGS = Path(__file__).parents[2] / "recordings" / "slurm"
#: When jobs are submitted, unless a test says otherwise.
T = int(time.time()) - 5000

_RECORDED_FIELDS = (
    "job_id array_job_id array_tasks het_job_id het_offset state reason owner partition "
    "reservation batch_host submit_host node_list cpus tasks submit start end time_used "
    "time_limit restarts exit_code tres name"
)


def recorded(name):
    return (RECORDINGS / name).read_text(errors="replace")


def recorded_rows(name):
    """From a recording that has bars between its fields, and the name last."""
    lines = re.split(r"\n(?=\d+\|)", recorded(name).rstrip("\n"))[1:]
    fields = _RECORDED_FIELDS.split()
    return [Row(**dict(zip(fields, x.split("|", len(fields) - 1), strict=True))) for x in lines]


def row(job_id, state="PENDING", **fields):
    usual = {"owner": "alice", "partition": "batch", "cpus": 1, "submit": T, "restarts": 0}
    usual |= {"name": "work", "time_limit": "10:00", "exit_code": 0}
    return Row(str(job_id), state=state, **{k: str(v) for k, v in (usual | fields).items()})


def ran(job_id, state="RUNNING", **fields):
    """The row of a job that has, or had, a node."""
    return row(job_id, state, **{"node_list": "node1", "start": T + 10, "end": T + 610} | fields)


def completion(job_id, state="COMPLETED", name="work", submit=T, start=T + 10, code="0:0", **more):
    """A record of the jobcomp file."""
    end = more.get("end", start + 20)
    submit, start, end = (time.strftime("%FT%T", time.localtime(t)) for t in (submit, start, end))
    return (
        f"JobId={job_id} UserId=alice(7) GroupId=users(9) Name={name} JobState={state} "
        f"Partition=batch TimeLimit=10 StartTime={start} EndTime={end} NodeList=node1 NodeCnt=1 "
        f"ProcCnt=1 WorkDir={more.get('folder', '/home')} ReservationName= Tres=cpu=1 Account= "
        f"QOS= WcKey= Cluster=unknown SubmitTime={submit} EligibleTime={submit} "
        f"DerivedExitCode=0:0 ExitCode={code} \n"
    )


DATABASE = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "JobAcctGatherType": "jobacct_gather/cgroup",
    "CgroupPlugin": "cgroup/v1",
    "SLURM_VERSION": "22.05.8",
    "MinJobAge": "300 sec",
}


def line(job_id, state, submit=T, start=T + 10, nodes="node1", cpu="00:00", spelled=None, **more):
    """A line of sacct's output, for `StandIn.sacct`."""
    given = {"JobIDRaw": job_id, "JobID": spelled or job_id, "State": state, "User": "alice"}
    given |= {"Partition": "batch", "NodeList": nodes, "AllocCPUS": 1, "ReqCPUS": 1}
    given |= {"Submit": submit, "Start": start, "End": T + 300, "Suspended": "00:00:00"}
    given |= {"Timelimit": "00:10:00", "ExitCode": "0:0", "AllocTRES": "cpu=1", "TotalCPU": cpu}
    given |= {"Account": "a", "JobName": "two\nlines", **more}
    return "|".join(str(given.get(column, "")) for column in sacct.COLUMNS)


def step(step_id, state="COMPLETED", **more):
    return line(step_id, state, **{"User": "", "NTasks": 1} | more)


def detail(job_id, hosts, blocks, name="work", tail=""):
    """A record of `scontrol show job -d -o`, for `StandIn.details`."""
    return (
        f"JobId={job_id} JobName={name} SubmitTime={T}~ StartTime={T + 10}~ ReqNodeList=(null) "
        f"NodeList={hosts} JOB_GRES=(null)   {blocks} MinCPUsNode=1 Comment={tail}\n"
    )


def reservation(start, end, nodes="node[1-2]", cores=16, cpus=16, flags="", listed=""):
    """A record of `scontrol show reservation -o`."""
    state = "ACTIVE" if start <= time.time() <= end else "INACTIVE"
    return (
        f"ReservationName=r StartTime={start} EndTime={end} Duration=00:30:00 Nodes={nodes} "
        f"CoreCnt={cores} Flags={flags} {listed} TRES=cpu={cpus} Accounts=a,b State={state}\n"
    )


def causes(job):
    return [attempt.cause for attempt in job.attempts]


def outcome(job):
    return job and (job.job_state, causes(job))


def usage(records):
    """The id, CPU time, floors and peak of each accounting record."""
    return [
        (each.task_id, each.cpu_time, each.floors, each.peak_memory)
        for each in records
        if isinstance(each, Accounting)
    ]


class StandIn(Client):
    """A test sets the commands' output in the attributes, polls, and reads `job` or `snapshot`."""

    def __init__(self, uid=0):
        self.uid, self.rows, self.calls, self.disk = uid, [], [], Disk()
        self.config = {"PrivateData": "none", "SlurmUser": "slurm(64030)", "NEXT_JOB_ID": 1}
        self.shown = {
            "node": recorded("parallel/scontrol-node.txt"),
            "partition": "PartitionName=batch MaxTime=UNLIMITED TotalCPUs=16\n",
            "reservation": "No reservations in the system\n",
        }
        #: The output of `scontrol show job`. A ~ stands for the agent's token after a time.
        self.details = ""
        #: The rows of `squeue --array`.
        self.tasks = []
        self.sacct = []
        #: How many messages the controller has yet to send to the database.
        self.backlog = 0
        #: How many requests of each kind the controller has had.
        self.requests = Counter()
        #: Commands that have one of these words fail.
        self.failing = set()
        self.daemon = Bench()
        self.daemon.now = time.time()
        self.job = lambda job_id: self.daemon.job(str(job_id))
        self.restart()

    def restart(self):
        saved = self.disk.restart()
        self.slurm = SlurmScheduler(self, self.uid, SchedulerSettings(), saved)
        self._tracker, self._listing = JobTracker(saved), True

    async def poll(self, *rows):
        """Has squeue print these rows, and returns the records that the poll sends."""
        self.rows, self.calls = rows, []
        self._tracker.poll_begins()
        self.snapshot = await self.slurm.poll({"node1"})
        records = self._tracker.records_for(self.snapshot, time.time(), listing=self._listing)
        self.saved_changes = self.disk.commit()
        self._listing = False
        self.daemon.send(*(check_report(to_builtins(record)) for record in records))
        return records

    async def run(self, name, *args, env={}, stdin=None):  # noqa: B006
        self.calls.append(" ".join([name, *args, stdin or ""]))
        if self.failing & {name, *args}:
            return Output(name, 1, "", "Unable to contact slurm controller (connect failure)")
        return Output(name, 0, self._print(name, args, env), "")

    def _print(self, name, args, env):
        if name == "squeue":
            fields = {column: field for field, column in COLUMNS.items()}
            form = [part.split(":") for part in env["SQUEUE_FORMAT2"].split(",")]
            return "".join(
                "".join(getattr(each, fields[column]) + mark for column, mark in form) + "\n"
                for each in (self.tasks if "--array" in args else self.rows)
            )
        if name == "sdiag":
            counts = (
                f"\tREQUEST_{k}  ( 3001) count:{n}  ave_time:1\n" for k, n in self.requests.items()
            )
            return (
                f"DBD Agent queue size: {self.backlog}\n"
                f"Remote Procedure Call statistics by message type\n{''.join(counts)}"
            )
        if name == "sacctmgr":
            return "PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = none\n"
        if name == "sacct":
            token = next(arg for arg in args if arg.startswith("--delimiter")).partition("=")[2]
            return "".join(line.replace("|", token) + "\n" for line in self.sacct)
        if "--details" in args:
            return self.details.replace("~", env["SLURM_TIME_FORMAT"].removeprefix("%s"))
        if args[-1] == "config":
            return "".join(f"{key:23} = {value}\n" for key, value in self.config.items())
        return self.shown[args[-1]]
