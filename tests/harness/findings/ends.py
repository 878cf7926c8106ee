"""Jobs that fail. Each function stages one failure, and checks the job's first finding."""

import signal
import time

from tests.harness.waiting import unavailable


def need_cgroups(stage):
    if stage.batch.system == "slurm" and not stage.batch.has_cgroups:
        unavailable("the Slurm lab has no cgroups here, so it enforces no limit on memory")


def _ended(stage, name, body, **request):
    job = stage.submit(name, body, **request)
    job.wait()
    return job


def out_of_memory(stage):
    """Grid Engine kills a job whose processes are over `h_vmem` together."""
    need_cgroups(stage)
    body = "./actor hold 30 work inf 0.05 & ./actor work 3 0.05 hold 40 work 60 0.05"
    # On an overloaded host, the execd now and then lets such a job run to its end.
    for _ in range(3):
        job = stage.submit("assemble", f"{body}\nexit", mib=64)
        job.wait()
        assert job.log("hold")[1:], "the second program has grown"
        if stage.batch.system == "slurm" or job.info()["exitStatus"] != 0:
            break
        assert "OUT_OF_MEMORY" not in [finding["kind"] for finding in job.findings()]
    stage.wait_for(lambda: stage.batch.killed_for_memory(job), "the scheduler's word")
    assert job.first("OUT_OF_MEMORY", "64.0MiB", "node1")["machines"] == ["node1"]


def rank_out_of_memory(stage):
    need_cgroups(stage)
    ranks = "@3 work 3 0.05 hold 200 @ hold 4 work 60 0.05"
    body = f"srun ./actor work 1 0.05\nsrun --kill-on-bad-exit ./actor {ranks}"
    job = _ended(stage, "solve", body, ranks=4, host=None, mib=48)
    (grew,) = (line for line in job.log("hold") if line["rank"] == 3)
    assert (grew["step"], grew["host"]) == ("1", "node2")
    stage.wait_for(lambda: stage.batch.killed_for_memory(job), "the scheduler's word")
    finding = job.first("OUT_OF_MEMORY", "tep 1", "ank 3", "node2", "96.0MiB")
    assert finding["tasks"] == [{"taskId": "1.3", "machineName": "node2", "rank": 3}]


def time_limit(stage):
    minutes, limit = (1, "1m") if stage.batch.system == "slurm" else (0.2, "12s")
    job = _ended(stage, "relax", "./actor work inf 0.05", minutes=minutes)
    job.first("TIME_LIMIT", limit)


def cancelled_by_root(stage):
    job = stage.submit("unwanted", "./actor work inf 0.05")
    job.reached("work")
    job.cancel("root")
    job.first("CANCELLED", "root")


def cancelled_by_its_owner(stage):
    job = stage.submit("mistake", "./actor work inf 0.05", user="bob")
    job.reached("work")
    job.cancel()
    assert "root" not in job.first("CANCELLED", "bob")["summary"]


def start_failed(stage):
    job = stage.submit("misplaced", "true", options="-o /nonexistent/out")
    job.first("START_FAILED")
    assert not job.script.with_suffix(".out").exists()


def deadline(stage):
    """It waits until it could no longer end in time."""
    job = stage.submit("late", "true", minutes=1, options="--deadline=now+75seconds --hold")
    times = ("env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", job.id, "-O", "Deadline")
    too_late = int(stage.lab.run("master", *times)) - 58
    stage.wait_for(lambda: time.time() > too_late, "the last start to pass")
    stage.lab.run("master", "scontrol", "release", job.id)
    job.first("OTHER_LIMIT", "deadline")


def cpu_limit(stage):
    job = _ended(stage, "greedy", "exec ./actor work inf 1", options="-l s_cpu=1,h_cpu=5")
    job.first("OTHER_LIMIT", "CPU")


def segfault(stage):
    """The script's shell turns the signal into status 139."""
    job = _ended(stage, "fit", "./actor work 5 0.05 crash\nexit")
    job.first("SIGNALLED", "SIGSEGV")


def killed_from_outside(stage):
    job = stage.submit("victim", "exec ./actor work inf 0.05")
    job.process(job.reached("work")).send_signal(signal.SIGABRT)
    job.first("SIGNALLED", "SIGABRT")


def step_failed(stage):
    steps = (f"srun ./actor work 1 0.05 exit {status}" for status in (0, 7, 0))
    job = _ended(stage, "pipeline", "\n".join(steps))
    assert job.info()["exitStatus"] == 0
    job.first("STEP_FAILED", "tep 1", "7")


def rank_segfault(stage):
    ranks = "@1 work 3 0.05 crash @ work 60 0.05"
    body = f"srun --kill-on-bad-exit ./actor {ranks}\necho done"
    job = _ended(stage, "mesh", body, ranks=2, host=None)
    host = job.reached("crash")["host"]
    finding = job.first("STEP_FAILED", "SIGSEGV", "ank 1", host)
    assert finding["tasks"] == [{"taskId": "0.1", "machineName": host, "rank": 1}]


def nonzero_exit(stage):
    _ended(stage, "convert", "./actor exit 3").first("NONZERO_EXIT", "3")


def tasks_failed(stage):
    """Task 7 runs until drmon has seen it, since sacct alone gives its 139 as 11."""
    body = f"""case ${stage.batch.task_variable} in
        2 | 3 | 4) ./actor exit 2 ;;
        7) ./actor work 5 0.05 crash ;;
    esac"""
    job = _ended(stage, "sweep", body, tasks=8)
    job.first("TASKS_FAILED")
    groups = {each["arrayTaskIds"]: each for each in job.findings()}
    assert list(groups) == ["2-4", "7"], groups
    assert "status 2" in groups["2-4"]["summary"] and "SIGSEGV" in groups["7"]["summary"]
    option = "--array=" if stage.batch.system == "slurm" else "-t "
    assert f"{option}2-4" in groups["2-4"]["advice"]


def preempted(stage):
    job = stage.submit("filler", "./actor work inf 0.05", host="node2")
    job.reached("work")
    urgent = stage.submit("urgent", "true", host="node2", options="-p urgent --exclusive")
    urgent.wait()
    job.first("PREEMPTED")


def node_failure(stage):
    """node2's agent, its job and the job's parent die at once, as in a crash."""
    job = stage.submit("unlucky", "exec ./actor work inf 0.05", host="node2")
    program = job.process(job.reached("work"))
    stage.wait_for(lambda: job.info()["tasks"], "the job's first sample")
    stage.agents["node2"].kill()
    for process in (program.parent(), program):
        process.kill()
    if stage.batch.system == "slurm":
        down = ("NodeName=node2", "State=DOWN", "Reason=Not responding")
        stage.lab.run("master", "scontrol", "update", *down)
    assert job.first("NODE_FAILURE", "node2")["machines"] == ["node2"]
