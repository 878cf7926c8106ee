"""Jobs that are about to be lost. A seed chooses the ranks, the rates and the moments."""

import time
from typing import NamedTuple

from tests.harness.findings.ends import need_cgroups
from tests.harness.findings.schedulers import MPIRUN
from tests.harness.findings.stage import PATIENCE

#: A stopped rank is looked for until this many seconds after it stops, which is when its job's
#: time would run out.
STOP_WINDOW = 30


class Outcome(NamedTuple):
    caught: bool
    story: str


def _ranks(stage, rng, mpi, long):
    """A request, one of its ranks, and a function that starts them all."""
    count = rng.randint(2, 8 if long else 3)
    request = {"ranks": count, "host": "node1" if count % 2 else rng.choice(["node1", None])}
    launch = (lambda phases: f"{MPIRUN} ./mpi-actor {phases}") if mpi else stage.batch.launch
    return request, rng.randrange(count), launch


def _names(stage, finding, line, mpi):
    """Whether a finding names the task that wrote a line of the log, and no other."""
    key, right = ("rank", line["rank"]) if mpi else ("taskId", stage.batch.task_of(line))
    return [(task[key], task["machineName"]) for task in finding["tasks"]] == [
        (right, line["host"])
    ]


def _first_events(job, kind):
    """The times at which this kind appeared on the topic, with the first finding then."""
    return [(e["time"], e["findings"][0]) for e in job.events() if kind in e["appeared"]]


def leak(stage, rng, mpi, long):
    """One rank leaks until the job is killed."""
    need_cgroups(stage)
    request, rank, launch = _ranks(stage, rng, mpi, long)
    sharing = request["ranks"] // (1 if request["host"] else 2)
    limit, taken = 48 * sharing, 10 * sharing
    if stage.batch.system == "gridengine":
        # It counts shared libraries once for each process. It also limits each process's address
        # space, of which Open MPI takes much.
        limit, taken = (400, 200) if mpi else (150 * sharing, 25 * sharing)
    mib, rate = limit // sharing, (limit - taken) / rng.uniform(30, 72 if long else 40)
    steps = f"1 {rng.choice([0.05, 0.1, 0.2]) if long else 0.05}"
    start = f"hold {rng.randint(2, 8)} steps {rng.randint(1, 12)} {steps}"
    phases = f"@{rank} {start} grow {rate:.2f} steps inf {steps} @ {start} steps inf {steps}"
    job = stage.submit(
        "leak", f"export SLURM_KILL_BAD_EXIT=1\n{launch(phases)}", mib=mib, **request
    )
    began = job.reached("grow")
    job.wait()
    stage.wait_for(lambda: stage.batch.killed_for_memory(job), "the scheduler's word")
    death = job.log("grown")[-1]["time"]
    story = f"rank {rank} of {request['ranks']} leaked for {death - began['time']:.0f} s"
    story += f"{' under MPI' if mpi else ''}, and the job's end is {job.findings()[0]['kind']}"
    for told, finding in _first_events(job, "MEMORY_RISING")[:1]:
        right = finding["kind"] == "MEMORY_RISING" and _names(stage, finding, began, mpi)
        warning = f"told {death - told:.0f} s before the kill: {finding['summary']}"
        return Outcome(right and began["time"] < told < death, f"{job.id}: {story}; {warning}")
    return Outcome(False, f"{job.id}: {story}; never told")


def stopped_rank(stage, rng, mpi, long):
    """One rank stops for good. Its peers go on or, under MPI, spin while they wait for it."""
    request, rank, launch = _ranks(stage, rng, mpi, long)
    manner = rng.choice(["sleep 3000", "deadlock", "stop"])
    steps = f"1 {rng.choice([0.1, 0.2, 0.5, 1]) if long else 0.1}"
    phases = f"@{rank} steps {rng.randint(3, 12)} {steps} {manner} @ steps inf {steps}"
    job = stage.submit("stuck", launch(phases), **request)
    window = STOP_WINDOW if long else PATIENCE / 2
    stop = job.reached(manner.split()[0])
    stage.wait_for(
        lambda: _first_events(job, "RANK_STOPPED") or time.time() > stop["time"] + window,
        "a finding, or the end of the window",
    )
    events = _first_events(job, "RANK_STOPPED")
    job.cancel()
    job.wait()
    story = f"{job.id}: rank {rank} of {request['ranks']}, `{manner}`{' under MPI' if mpi else ''}"
    for told, finding in events[:1]:
        right = finding["kind"] == "RANK_STOPPED" and _names(stage, finding, stop, mpi)
        delay = told - stop["time"]
        return Outcome(
            right and delay > 0, f"{story}; told after {delay:.0f} s: {finding['summary']}"
        )
    return Outcome(False, f"{story}; never told")


def stalled(stage):
    """The finding appears on the topic, and clears when the job goes on."""
    job = stage.submit("waiting", "./actor write 3 work 4 0.2 block $FIFO write inf")
    finding = job.first("STALLED")
    (appeared,) = stage.wait_for(job.events, "the finding on its topic")
    assert (appeared["appeared"], appeared["cleared"]) == (["STALLED"], [])
    assert (appeared["jobOwner"], appeared["findings"][0]["advice"]) == ("alice", finding["advice"])
    assert appeared["time"] > job.reached("block")["time"] + 25
    job.unblock()
    (cleared,) = stage.wait_for(lambda: job.events()[1:], "the finding to clear")
    assert (cleared["appeared"], cleared["cleared"], cleared["findings"]) == ([], ["STALLED"], [])
    job.release()
    job.wait()
    assert job.findings() == []
