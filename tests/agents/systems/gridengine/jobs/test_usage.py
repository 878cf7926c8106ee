import dataclasses

from msgspec.structs import replace

from drmon_agents.systems.gridengine import tracker
from drmon_agents.systems.gridengine.jobs.usage import SchedulerUsage, jobs_on
from drmon_agents.systems.gridengine.parse.defaults import parse_cpu_scaling, shows_reserved_usage
from tests.harness.gridengine.polls import DETAILS, INSTANCES, NOW, ROWS, new_tracker, update

JOBS = update(new_tracker())[0].values()


def test_only_the_tasks_on_hosts_with_no_agent_are_reported():
    usage, ends = SchedulerUsage().update({"node2"}, JOBS, DETAILS, NOW)
    assert {(task.machine_name, task.source, task.memory) for task in usage} == {
        ("node2", "scheduler", None)
    }
    slaves = [task for task in usage if task.job_id == "1"]
    assert len(slaves) == 2 and all(task.role == "SLAVE" and task.cpu_time > 0.5 for task in slaves)
    assert not ends


def test_a_slave_task_ends_when_fresh_details_lack_it():
    scheduler_usage, hosts = SchedulerUsage(), {"node1", "node2"}
    usage, _ = scheduler_usage.update(hosts, JOBS, DETAILS, NOW)
    assert scheduler_usage.update(hosts, JOBS, {"1": None}, NOW + 1) == ([], [])
    *kept, gone = DETAILS["1"].samples[1]
    fewer = {"1": dataclasses.replace(DETAILS["1"], samples={1: tuple(kept)})}
    restarted = {"1": dataclasses.replace(fewer["1"], with_ended_slaves=frozenset())}
    assert scheduler_usage.update(hosts, JOBS, restarted, NOW + 1)[1] == []
    (end,) = scheduler_usage.update(hosts, JOBS, fewer, NOW + 2)[1]
    assert (end.task.task_id, end.task.finish_time) == (gone.pe_task, NOW + 2)
    assert end.task.start_time in [task.start_time for task in usage]
    assert scheduler_usage.update(hosts, JOBS, fewer, NOW + 3)[1] == []


def test_their_details_are_asked_for_in_every_poll(monkeypatch):
    monkeypatch.setattr(tracker, "REVISITS_PER_POLL", 0)
    attempts = new_tracker()
    update(attempts)
    measured = jobs_on({"node2"}, INSTANCES.values())
    assert "1" in measured and "2" not in measured
    assert (attempts.details_wanted(ROWS), set(attempts.details_wanted(ROWS, measured))) == (
        [],
        measured,
    )


def test_a_slave_task_that_is_listed_while_an_attempt_starts_is_not_counted_again():
    starting = [replace(job, job_sub_state="STARTING") for job in JOBS if job.job_id == "1"]
    usage, _ = SchedulerUsage().update({"node1", "node2"}, starting, DETAILS, NOW)
    assert [task.task_id for task in usage] == ["master"]


def test_a_hosts_usage_scaling_is_undone_and_reserved_usage_left_out():
    def master(factor):
        usage, _ = SchedulerUsage(lambda _: factor).update({"node1"}, JOBS, DETAILS, NOW)
        return next(t.cpu_time for t in usage if (t.job_id, t.task_id) == ("1", "master"))

    assert (master(1), master(2), master(0)) == (0.07, 0.035, None)
    text = "hostname a\nusage_scaling mem=3,cpu=2.500000\nhostname b\nusage_scaling NONE\n"
    assert parse_cpu_scaling(text) == {"a": 2.5, "b": 1}
    params = ("SHARETREE_RESERVED_USAGE=true", "a=1,sharetree_reserved_usage")
    others = ("SHARETREE_RESERVED_USAGE=false", "ACCT_RESERVED_USAGE=true")
    found = [shows_reserved_usage(f"execd_params {each}") for each in (*params, *others)]
    assert found == [True, True, False, False]
