import pytest

from drmon_daemon.state.usage import job_lookup
from drmon_schemas.enums import Scope
from drmon_schemas.reports import ListingEnded, ListingStarted
from tests.harness.daemon.bench import SCHEDULER, Bench, host
from tests.harness.reports import T0, ended, line, running, shares, task, task_ended

PARALLEL = running(on={"node1": 4, "node2": 8})


def slave(number, on="node2", **fields):
    return task(task_id=f"{number}.{on}", on=on, **fields)


def test_a_parallel_job_sums_its_tasks_ended_ones_included(bench):
    bench.send(PARALLEL)
    bench.sample(task(cpu=1, memory=10, processes=2))
    bench.sample(slave(10, cpu=2, memory=20, processes=1), slave(2, cpu=4, memory=40, processes=1))
    bench.send(task_ended("1", "2.node2", "node2", cpu=5), sender=host("node2"))
    job = bench.job()
    assert (job.cpu_time, job.memory, job.peak_memory, job.processes) == (8, 30, 70, 3)
    assert [(t.task_id, t.attempt, t.cpu_time, t.memory) for t in job.tasks] == [
        ("master", 1, 1, 10),
        ("2.node2", 1, 5, None),
        ("10.node2", 1, 2, 20),
    ]


def test_no_sample_revives_or_lowers_a_task(bench):
    bench.send(running())
    bench.send(task_ended(cpu=5), sender=host("node1"))
    bench.sample(task(cpu=4, memory=10))
    (only,) = bench.job().tasks
    assert (only.cpu_time, only.memory, only.finish_time) == (5, None, T0 + 50)


@pytest.mark.parametrize(("cpu", "finish"), [(9, T0 + 70), (5, T0 + 50)], ids=["ran-on", "repeat"])
def test_a_second_end_stands_if_the_task_has_run_on(bench, cpu, finish):
    bench.send(running())
    bench.send(task_ended(cpu=5), sender=host("node1"))
    bench.send(task_ended(cpu=cpu, finish=T0 + 70), sender=host("node1"))
    (only,) = bench.job().tasks
    assert (only.cpu_time, only.finish_time) == (cpu, finish)


def test_unknown_is_not_zero(bench):
    bench.send(running())
    job = bench.job()
    assert (job.cpu_time, job.memory, job.read_bytes) == (None, None, None)
    assert (job.partial, job.unseen_machines) == (True, ["node1"])


def test_a_total_is_partial_until_each_host_is_seen_or_idle(bench):
    bench.send(PARALLEL)
    bench.sample(task(cpu=1))
    bench.sample(on="node2")
    assert (bench.job().partial, bench.job().unseen_machines) == (True, ["node2"])
    bench.sample(on="node2", idle=["1"])
    assert not bench.job().partial


def test_each_task_takes_the_larger_of_its_sources(bench):
    bench.send(PARALLEL)
    bench.sample(task(cpu=1))
    bench.sample(slave(1, cpu=9))
    bench.send(
        line(task_id="1.node2", on="node2", cpu=7),
        line(task_id="2.node2", on="node2", cpu=3),
        ended(cpu=2, scope=Scope.TASK_OR_ATTEMPT),
    )
    job = bench.job()
    assert job.cpu_time == 2 + 9 + 3
    assert [t.source for t in job.tasks] == ["proc", "proc", "accounting"]


def test_a_summary_record_is_a_floor_for_the_attempt(bench):
    bench.send(PARALLEL)
    bench.sample(task(cpu=1, memory=10))
    bench.sample(slave(1, cpu=9, memory=10))
    bench.send(ended(cpu=12, peak_memory=999, scope=Scope.TASK_OR_ATTEMPT))
    job = bench.job()
    assert (job.cpu_time, job.peak_memory) == (12, 20)
    assert [t.cpu_time for t in job.tasks] == [1, 9]


def test_two_spellings_of_a_host_do_not_double_a_task(bench):
    bench.send(running(on={"node1.hpc": 1, "node2.hpc": 1}))
    bench.sample(task(on="alias", cpu=5))
    bench.sample(slave(1, cpu=5))
    bench.send(line(task_id="1.node2", on="node2.hpc", cpu=5), ended(on="node1.hpc", cpu=5))
    assert (bench.job().cpu_time, bench.job().partial) == (10, False)


def test_a_host_agent_beats_the_schedulers_figures(bench):
    bench.send(running())
    bench.sample(task(start=T0 + 10, cpu=3, virtual_memory=5), sender=SCHEDULER)
    assert [(t.source, t.cpu_time) for t in bench.job().tasks] == [("scheduler", 3)]
    bench.sample(task(cpu=4, memory=1))
    assert [(t.source, t.cpu_time) for t in bench.job().tasks] == [("proc", 4)]


def test_usage_after_the_end_raises_the_total_once(bench):
    bench.now = T0 + 55
    bench.send(running(), ended(cpu=4))
    for _ in range(2):
        bench.send(task_ended(cpu=6), sender=host("node1"))
    assert bench.events()[1:] == ["NEW_STATE DONE", "ATTRIBUTE_CHANGE DONE"]
    assert bench.announcements[-1].event.job.cpu_time == 6


def test_a_wrong_node_clock_neither_doubles_nor_misdates(bench):
    hour = -3600
    bench.send(running())
    bench.sample(task(start=T0 + 10.5 + hour, cpu=3), skew=hour)
    assert (bench.job().start_time, bench.job().wallclock_time) == (T0 + 10.5, 9.5)
    bench.now = T0 + 55
    bench.send(ended(start=T0 + 11 + hour, finish=T0 + 50 + hour, cpu=4))
    job = bench.job()
    assert (job.cpu_time, job.attempt, job.finish_time) == (4, 1, T0 + 50)


def test_a_silent_host_makes_usage_stale_and_keeps_it(bench):
    bench.send(running())
    bench.sample(task(cpu=3, memory=7))
    bench.wait(34)
    assert not bench.job().stale
    bench.wait(2)
    assert (bench.job().stale, bench.job().tasks[0].stale, bench.job().cpu_time) == (True, True, 3)


def test_the_topic_names_the_machine(bench):
    bench.send(running())
    bench.sample(task(on="node9", cpu=1), on="node1")
    assert bench.job().tasks[0].machine_name == "node1"


def test_usage_waits_for_the_scheduler_within_a_bound(bench, monkeypatch):
    monkeypatch.setattr(job_lookup, "MAX_UNNAMED", 2)
    for job_id in "123":
        bench.sample(task(job_id, cpu=2))
    assert bench.job("3") is None and bench.events("3") == []
    bench.send(running("1"), running("3"))
    assert (bench.job("1").cpu_time, bench.job("3").cpu_time) == (None, 2)
    assert bench.cluster.losses["unnamed"] == 1


def test_hosts_alone_yield_running_jobs():
    bench = Bench(scheduler=False)
    bench.sample(slave(1, cpu=2))
    bench.sample(task(cpu=1))
    job = bench.job()
    assert (job.job_state, job.job_owner, job.cpu_time, job.slots) == ("RUNNING", "alice", 3, None)
    assert job.allocated_machines == shares(node1=None, node2=None)
    assert bench.machine("node1").slots_used is None
    bench.send(task_ended(cpu=1), sender=host("node1"))
    bench.send(task_ended("1", "1.node2", "node2", cpu=2), sender=host("node2"))
    bench.wait(61, polling=False)
    assert bench.job().job_state == "UNDETERMINED"


def test_a_scheduler_that_starts_late_adopts_the_hosts_jobs():
    bench = Bench(scheduler=False)
    bench.sample(task(cpu=1))
    uid = bench.job().job_uid
    bench.send(ListingStarted(), running(), ListingEnded())
    assert (bench.job().job_uid, bench.job().job_name, bench.job().cpu_time) == (uid, "work", 1)
    assert bench.events() == ["NEW_STATE RUNNING", "ATTRIBUTE_CHANGE RUNNING"]


def test_overlapping_attempts_make_no_joint_peak_and_no_double_wallclock(bench):
    old = task(memory=40)
    bench.send(running())
    bench.sample(old)
    # Before any poll shows the second attempt, and after.
    for _ in range(2):
        bench.sample(task(on="node2", start=T0 + 15.5, memory=41))
        bench.sample(old)
        bench.send(running(at=T0 + 15, on={"node2": 1}, restarted=True))
    bench.send(task_ended(finish=T0 + 19), sender=host("node1"))
    assert (bench.job().peak_memory, bench.job().wallclock_time) == (41, 4.5 + 4.5)


def test_a_task_that_ended_while_its_agent_was_away_has_no_made_up_finish(bench):
    bench.send(running(on={"node1": 2}))
    unseen = task_ended(task_id="1.node1", finish=T0 + 12, stale=True)
    bench.send(unseen, sender=host("node1"))
    assert [(t.finish_time, t.stale) for t in bench.job().tasks] == [(None, True)]
    bench.send(line(task_id="1.node1", finish=T0 + 18))
    assert [(t.finish_time, t.stale) for t in bench.job().tasks] == [(T0 + 18, False)]


def test_a_figure_that_one_measured_host_lacks_is_unknown(bench):
    bench.send(running(on={"node1": 1, "node2": 1}))
    bench.sample(task(cpu=1, memory=5, virtual_memory=7, read_bytes=3))
    assert (bench.job().memory, bench.job().read_bytes, bench.job().partial) == (5, 3, True)
    bench.sample(task("1", "1.node2", "node2", cpu=2, virtual_memory=8), sender=SCHEDULER)
    job = bench.job()
    assert (job.cpu_time, job.virtual_memory, job.partial) == (3, 15, False)
    assert (job.memory, job.read_bytes) == (None, None)


def test_an_allocation_with_no_process_is_idle_and_not_unknown(bench):
    def figures():
        job = bench.job()
        return job.idle_machines, job.cpu_time, job.memory, job.processes, job.partial

    bench.send(PARALLEL)
    bench.sample(on="node1", idle=["1"])
    assert figures() == (["node1"], None, None, None, True)
    bench.sample(on="node2", idle=["1"])
    assert figures() == (["node1", "node2"], 0, 0, 0, False)
    bench.sample(slave(1, cpu=3, memory=5, processes=1))
    assert figures() == (["node1"], 3, 5, 1, False)
    bench.wait(60)
    assert bench.job().idle_machines == []


def test_what_a_cgroup_tells_apart_adds_up(bench):
    bench.send(PARALLEL)
    held = {"memory": 10, "cache_memory": 500, "shared_memory": 4, "swap": 1}
    bench.sample(task(oom_kills=1, throttled_time=2, **held))
    bench.sample(slave(1, oom_kills=2, throttled_time=0.5, **held))
    job = bench.job()
    assert [getattr(job, name) for name in held] == [20, 1000, 8, 2] and job.peak_memory == 20
    bench.send(task_ended(), sender=host("node1"))
    bench.send(ended())
    job = bench.job()
    assert (job.oom_kills, job.throttled_time, job.cache_memory) == (3, 2.5, None)


def test_a_schedulers_sample_is_no_final_figure(bench):
    for job_id, figures in (("1", {"cpu": None, "start": None}), ("2", {"cpu": 9})):
        bench.send(running(job_id))
        bench.sample(task(job_id, start=T0 + 10, cpu=5), sender=SCHEDULER)
        assert not bench.job(job_id).partial
        bench.send(ended(job_id, **figures))
    assert [(j.cpu_time, j.partial) for j in map(bench.job, "12")] == [(5, True), (9, False)]


def test_a_job_with_no_trace_on_a_host_is_idle_once_a_later_poll_still_has_it(bench):
    bench.send(running("1"), running("2"), running("3"))
    for _ in range(2):
        bench.sample(on="node1", traced_job_ids=["3"])
        assert bench.job().idle_machines == []
    bench.send(ended("2", cpu=None))
    bench.wait(10)
    bench.sample(on="node1", traced_job_ids=["3"])
    figures = [(job.idle_machines, job.cpu_time) for job in map(bench.job, "123")]
    assert figures == [(["node1"], 0), ([], None), ([], None)]


def test_totals_that_no_record_completes_say_so(bench):
    for job_id, cpu, away in (("1", 9, False), ("2", None, False), ("3", None, True)):
        bench.send(running(job_id))
        bench.sample(task(job_id, cpu=5, oom_kills=0))
        assert (bench.job(job_id).sampled, bench.job(job_id).oom_kills) == (False, 0)
        bench.send(task_ended(job_id, cpu=5, oom_kills=0, stale=away), sender=host("node1"))
        bench.send(ended(job_id, cpu=cpu))
    figures = [(j.cpu_time, j.sampled, j.partial, j.oom_kills) for j in map(bench.job, "123")]
    assert figures == [(9, False, False, None), (5, True, False, None), (5, True, True, None)]


@pytest.mark.parametrize(
    ("noticed", "recorded", "shown"), [(50.4, 50, 50.4), (58, 50, 50), (58, -99, 58)]
)
def test_a_task_ends_when_its_record_says_if_its_host_noticed_late(bench, noticed, recorded, shown):
    bench.send(running())
    bench.wait(60)
    bench.send(task_ended(finish=T0 + noticed), sender=host("node1"))
    bench.send(ended(finish=T0 + recorded))
    assert bench.job().tasks[0].finish_time == T0 + shown


def test_sums_of_seconds_show_no_float_noise(bench):
    bench.send(running())
    parts = {"0.0": 0.1, "0.1": 0.2}
    bench.sample(*(task(task_id=i, cpu=s, throttled_time=s, step_id="0") for i, s in parts.items()))
    job = bench.job()
    sums = job.cpu_time, job.attempts[0].cpu_time, job.steps[0].cpu_time, job.throttled_time
    assert sums == (0.3, 0.3, 0.3, 0.3)
