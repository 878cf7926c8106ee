"""drmon's figures for real Slurm jobs on cgroup v2, against the jobs' own and the kernel's."""

import functools

import pytest

from tests.harness.vm.jobs import AWAIT_SWAP, Run, drain, make_swap, submit

MIB = 2**20
#: The most memory that the script's shell and srun hold, beside the measured program.
SHELL_MEMORY = 8 * MIB
#: The allowance for a task's CPU time before its program starts and after its last output. It is
#: large because the machine is slow.
TASK_CPU_TIME = 0.5
#: This slow machine takes a second to launch a step, and by then the agent surveys as seldom. A
#: step that did not sleep first could come and go between two surveys.
LATER = "sh -c 'sleep 6; exec {}'"
JOBS = {
    "step-spike": ("--mem=400", f"sleep 5; srun --label {LATER.format('work 300 0 0')}; sleep 11"),
    "last-spike": ("--mem=1G", "work 20 0 21; work 300 0 0"),
    "killed-step": ("--mem=200", f"srun --label {LATER.format('work 400 0 5')}; sleep 3; true"),
    "steps": (
        "--mem=200",
        "srun --label work 60 2 2; srun --label sh -c 'work 30 1 2; exit 3'",
    ),
    "short": ("--mem=200", "work 50 1 1"),
    "page-cache": ("--mem=1G", "dd if=/dev/zero of=big bs=1M count=200; work 40 0 12"),
    "one-thread": ("-c 1", "work 10 12 0"),
}
#: Three workers share the two threads of a core, and then one uses more memory than it may keep.
SWAPPING = f"""
for _ in 1 2 3; do work 0 0.7 0 & done; wait
{AWAIT_SWAP}
churn 80 $((17 + SECONDS))
"""
RECURRING = ["#SBATCH -c 1 --hint=nomultithread", "#SBATCH --mem-per-cpu=1G"], "work 100 0 11"


@pytest.fixture(scope="module")
def ended(cluster):
    """Gives a job's `Run` by its name. All are submitted at once, and two run at a time."""
    ids = {"swapping": submit(cluster, "swapping", ["#SBATCH --mem=200"], SWAPPING)}
    make_swap(cluster, "24M")
    ids |= {
        name: submit(cluster, name, [f"#SBATCH {JOBS[name][0]}"], JOBS[name][1]) for name in JOBS
    }
    ids |= {number: submit(cluster, "recurring", *RECURRING) for number in range(5)}
    drain(cluster)
    cluster.run("swapoff /swap; rm /swap")
    return functools.cache(lambda name: Run(cluster, ids[name]))


def assert_peak(peak, held):
    assert 0.98 * held <= peak <= 1.02 * held + SHELL_MEMORY


def assert_cpu_time(cpu_time, own, tasks=1):
    assert cpu_time == pytest.approx(own, abs=0.02 * own + tasks * TASK_CPU_TIME)


@pytest.mark.parametrize("name", JOBS)
def test_cpu_time_and_oom_kills_are_exact(ended, name):
    run = ended(name)
    assert_cpu_time(run.info["cpuTime"], run.cpu_time, 1 + len(run.step_cpu_times))
    assert run.info["oomKills"] == run.oom_kills
    assert not {"cpuTime", "oomKills"} & set(run.info["floors"])
    assert not (run.info["partial"] or run.info["sampled"])
    assert {task["source"] for task in run.info["tasks"]} == {"cgroup"}


@pytest.mark.parametrize(
    ("name", "size"), [("step-spike", 300), ("last-spike", 300), ("steps", 60), ("short", 50)]
)
def test_a_peak_that_no_sample_need_show_is_exact(ended, name, size):
    run = ended(name)
    assert size * MIB <= run.held <= run.mark
    assert_peak(run.info["peakMemory"], run.held)
    assert "peakMemory" not in run.info["floors"]


def test_page_cache_is_not_held_memory(ended):
    run = ended("page-cache")
    assert run.mark > 200 * MIB + run.held > 240 * MIB
    assert_peak(run.info["peakMemory"], run.held)


@pytest.mark.parametrize("name", ["swapping", "page-cache", "one-thread"])
def test_pressure_is_that_of_the_scripts_cgroup(ended, name):
    run = ended(name)
    (pressure,) = (task["pressure"] for task in run.info["tasks"] if task["taskId"] == "batch.0")
    for kind, own in zip(("cpu", "io", "memory"), run.stalled, strict=True):
        assert own <= pressure[kind] <= own + TASK_CPU_TIME


def test_a_job_that_swaps_is_told_so_and_one_that_fills_the_page_cache_is_not(cluster, ended):
    def kinds(run):
        findings = cluster.get(f"jobs/{run.info['jobId']}/findings")
        print(findings)
        return [finding["kind"] for finding in findings["findings"]]

    run = ended("swapping")
    assert min(run.stalled) > 0.1 and run.oom_kills == 0
    (script,) = (task for task in run.info["tasks"] if task["taskId"] == "batch.0")
    assert 200 < run.major_faults <= script["threads"]["majorFaults"] <= run.major_faults + 200
    assert script["commands"][0]["name"] == "churn"
    assert kinds(run)[:1] == ["SWAPPING"]
    assert "SWAPPING" not in kinds(ended("page-cache"))


def test_a_step_that_is_killed_for_memory_shows_though_the_script_succeeds(cluster, ended):
    run = ended("killed-step")
    info = run.info
    assert (info["jobState"], info["exitStatus"]) == ("DONE", 0)
    assert run.oom_kills >= 1 and run.limit == 200 * MIB
    assert [(step["stepId"], step["cause"]) for step in info["failedSteps"]] == [
        ("0", "MEMORY_LIMIT")
    ]
    # slurmstepd and the kernel take their part of the limit.
    assert 0.9 * run.limit <= info["peakMemory"] <= run.limit
    assert "memory" in cluster.run(f"drmon job {info['jobId']} | grep -i 'step 0'", "alice").lower()


def test_each_step_has_its_own_record(ended):
    run = ended("steps")
    steps = {step["stepId"]: step for step in run.info["steps"]}
    assert list(steps) == ["batch", "0", "1"]
    assert [step["name"] for step in steps.values()] == ["batch", "work", "sh"]
    script, first, second = ((step["state"], step["exitStatus"]) for step in steps.values())
    assert script == ("DONE", 0)
    # There is no sacct here, and before Linux 6.15 a status is gone once slurmstepd has read it.
    assert first in (("DONE", 0), ("UNDETERMINED", None))
    assert second in (("FAILED", 3), ("UNDETERMINED", None))
    own = [run.script_cpu_time, *run.step_cpu_times]
    for step, cpu_time in zip(steps.values(), own, strict=True):
        assert_cpu_time(step["cpuTime"], cpu_time)
    for step, size in ((steps["0"], 60), (steps["1"], 30)):
        assert_peak(step["peakMemory"], size * MIB)
        assert step["finishTime"] - step["startTime"] >= 2 + step["cpuTime"] - TASK_CPU_TIME
    # A start is counted from the kernel's boot time, which is cut to a whole second.
    assert steps["0"]["finishTime"] <= steps["1"]["startTime"] + 1


def test_one_thread_is_not_blamed_for_the_rest_of_its_core(ended):
    run = ended("one-thread")
    info = run.info
    assert (run.cpus, info["slots"], info["spareSlots"]) == (2, 2, 1)
    assert info["efficiency"]["cpu"] == pytest.approx(run.cpu_time / info["wallclockTime"], abs=0.1)


def test_advice_for_a_job_that_uses_one_thread_of_each_core_can_be_pasted(cluster, ended):
    held = max(ended(number).held for number in range(5))
    (advice,) = cluster.get("report?by=name")["suggestions"]
    assert (advice["jobName"], advice["runs"]) == ("recurring", 5)
    meant = advice["limits"]["memoryLimit"]
    assert 1.25 * held <= meant <= 2 * held

    directives, body = RECURRING
    job_id = submit(cluster, "pasted", directives + advice["directives"], body)
    drain(cluster)
    pasted = Run(cluster, job_id)
    assert (pasted.info["jobState"], pasted.oom_kills) == ("DONE", 0)
    assert pasted.limit == meant
