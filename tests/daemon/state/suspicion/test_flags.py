import msgspec
import pytest

from drmon_daemon.state.suspicion import flags
from drmon_schemas.thresholds import SiteFindings, Thresholds
from tests.harness.daemon.failing import NODES, TWO_USERS, Failing


@pytest.fixture
def site():
    site = Failing()
    site.idle(1000)
    return site


def never_flagged(site):
    """Whether no flag stands, now or once all waiting is over, and none is on record."""
    before = site.flagged
    site.idle(150)
    return not (before or site.cluster.failures.flags)


def test_the_fifth_failure_of_two_users_flags_the_host_with_its_evidence(site):
    ids, first = [], site.now + 3
    for owner in TWO_USERS:
        assert site.flagged == []
        site.cluster.outdated_machines.clear()
        ids.append(site.end(owner, "node2"))
    assert site.flagged == ["node2"] and "node2" in site.cluster.outdated_machines
    assert msgspec.structs.asdict(site.machine("node2").suspicion) == {
        "summary": "5 jobs of 2 users failed here within 12s, each soon after starting.",
        "since": first,
        "latest": site.now,
        "failures": 5,
        "owners": 2,
        "job_ids": ids,
    }


@pytest.mark.parametrize(
    "how",
    [
        {"status": None, "signal": "SIGBUS"},
        {"status": None, "cause": "START_FAILED", "final": False},
        {"status": None, "cause": "SYSTEM_FAILURE"},
    ],
)
def test_signals_and_failed_starts_count(site, how):
    site.break_host(**how)
    assert site.flagged == ["node2"]


@pytest.mark.parametrize(
    "how",
    [
        *({"cause": c} for c in ("CANCELLED", "WALLCLOCK_LIMIT", "MEMORY_LIMIT", "PREEMPTED")),
        {"cause": "RESCHEDULED", "final": False},
        {"signal": "SIGTERM"},
        {},
    ],
)
def test_ends_that_are_the_jobs_own_or_unknown_do_not(site, how):
    site.break_host(status=None, **how)
    assert never_flagged(site)


def test_long_jobs_count_only_if_they_die_together(site):
    for owner in TWO_USERS:
        site.end(owner, "node1", ran=500, name="other")
        site.idle(40)
    site.break_host(ran=500)
    site.idle(30)
    assert site.flagged == ["node2"]
    assert site.machine("node2").suspicion.summary == "5 jobs of 2 users failed here within 12s."


def test_one_users_broken_script_flags_nothing_even_beside_a_strangers_failure(site):
    for index in range(100):
        site.end("alice", "node1")
        site.end("alice", "node3", status=0)
        if index == 50:
            site.end("bob", "node1")
    assert never_flagged(site)


def test_a_host_that_has_eaten_one_users_jobs_is_flagged_for_all_of_them(site):
    for owner in ["alice"] * 100 + ["bob"] * 2:
        site.end(owner, "node1")
    assert site.machine("node1").suspicion.failures == 102
    assert len(site.cluster.failures.streaks["node1"].failures) == 32


def test_failures_among_successes_flag_nothing(site):
    for owner in TWO_USERS * 4:
        site.end(owner, "node1")
        site.end(owner, "node1")
        site.end("carol", "node1", status=0, ran=30)
    assert never_flagged(site)


def test_a_success_counts_even_if_its_record_overtakes_the_failures(site):
    site.end("carol", "node2", status=0)
    site.break_host(ago=30)
    assert never_flagged(site)


def test_a_job_that_started_between_failures_and_runs_on_speaks_for_the_host(site):
    for owner in TWO_USERS[:3]:
        site.end(owner, "node1")
    site.wait(1)
    site.start("carol", "node1")
    site.idle(200)
    for owner in TWO_USERS[:3]:
        site.end(owner, "node1")
    assert never_flagged(site)


def test_so_does_one_that_outlives_them_only_after_the_flag(site):
    for owner in TWO_USERS[:4]:
        site.end(owner, "node1")
    site.start("carol", "node1")
    site.wait(1)
    site.end(TWO_USERS[4], "node1")
    assert site.flagged == ["node1"]
    site.idle(20)
    assert never_flagged(site)


def test_but_not_one_that_started_before_them_or_well_after(site):
    site.start("carol", "node2")
    site.idle(30)
    site.break_host()
    site.idle(40)
    site.start("carol", "node2")
    site.idle(150)
    assert site.flagged == ["node2"]


@pytest.mark.parametrize("ran", [1, 8])
def test_a_success_from_among_the_failures_or_just_after_leaves_no_record(site, ran):
    site.break_host()
    site.end("carol", "node2", status=0, ran=ran)
    assert never_flagged(site)


def test_a_long_streak_keeps_its_record_however_soon_the_host_recovers(site):
    for _ in range(3):
        site.break_host()
    site.end("carol", "node2", status=0)
    assert site.flagged == [] and len(site.cluster.failures.flags) == 1


def test_a_fault_that_fails_jobs_everywhere_flags_nothing_even_after_its_repair(site):
    for owner in TWO_USERS * 2:
        site.wait(3)
        site.send(*(site.record(owner, name) for name in NODES))
    assert site.flagged == []
    for owner in ("alice", "bob"):
        for name in NODES[1:]:
            site.end(owner, name, status=0)
    assert never_flagged(site)


def test_a_flag_is_withdrawn_if_the_other_hosts_follow(site):
    for name in NODES:
        site.send(*(site.record(owner, name) for owner in TWO_USERS))
    site.idle(10)
    assert never_flagged(site)


def test_two_broken_hosts_are_both_flagged_while_the_same_work_succeeds_elsewhere(site):
    for owner in TWO_USERS:
        site.end(owner, "node1", status=0)
        site.send(site.record(owner, "node2"), site.record(owner, "node3"))
    site.idle(150)
    assert site.flagged == ["node2", "node3"]


def test_wide_jobs_flag_only_the_host_that_they_have_in_common(site):
    site.break_host("node1 node2")
    assert site.flagged == []
    site.end("bob", "node3 node2")
    assert site.flagged == ["node2"]


def test_repeated_records_and_requeues_of_one_job_count_once(site):
    records = [site.record(owner, "node2") for owner in TWO_USERS[:3]]
    site.send(*records, *records, *(msgspec.structs.replace(r, cpu_time=9.0) for r in records))
    for _ in range(5):
        site.end("bob", "node2", None, job_id="9", cause="START_FAILED", final=False)
    assert site.flagged == []
    site.end("alice", "node2")
    assert site.machine("node2").suspicion.failures == 5


def test_late_records_count_by_their_own_times(site):
    site.idle(4000)
    site.break_host("node1", ago=3700)
    for minutes, owner in zip((50, 40, 30, 20, 10), TWO_USERS, strict=True):
        site.end(owner, "node3", ago=60 * minutes, name="other")
    site.break_host("node2", ago=300)
    assert site.flagged == ["node2"]


def test_only_a_job_that_started_after_the_failures_clears_the_flag(site):
    site.break_host()
    site.end("carol", "node2", status=0, ran=100)
    assert site.flagged == ["node2"]
    site.end("carol", "node2", status=0)
    assert site.flagged == []
    site.end("bob", "node2")
    assert site.flagged == []


def test_a_flag_lapses_after_the_sites_window(site):
    site.cluster.site = SiteFindings(thresholds=Thresholds(bad_host_window=300))
    site.break_host()
    site.idle(290)
    assert site.flagged == ["node2"]
    site.idle(20)
    assert site.flagged == [] and not site.cluster.failures.streaks


def test_a_flag_stays_while_the_host_is_drained_and_goes_when_it_is_resumed(site):
    site.break_host()
    site.drain("node2")
    site.idle(5000)
    assert site.flagged == ["node2"]
    site.drain("node2", False)
    assert site.flagged == []


def test_the_oldest_cleared_flags_are_forgotten(site, monkeypatch):
    monkeypatch.setattr(flags, "MAX_FLAGS", 3)
    site.break_host("node1")
    for _ in range(4):
        site.idle(150)
        site.break_host("node2")
        site.idle(40)
        site.end("carol", "node2", status=0)
    assert [host for host, _ in site.cluster.failures.flags] == ["node1", "node2", "node2"]


def tasks(site, on, numbers, status):
    for number in numbers:
        site.end("alice", on, status, task=number)


def test_tasks_that_fail_on_one_host_flag_it_once_their_siblings_succeed(site):
    tasks(site, "node2", range(1, 9), 1)
    site.start("alice", "node1", task=11)
    site.idle(1800)
    assert site.flagged == []
    tasks(site, "node1", (9, 10), 0)
    site.idle(10)
    assert site.machine("node2").suspicion.summary == (
        "8 tasks of one array failed here within 21s, while at least 2 others succeeded elsewhere."
    )


def test_a_host_that_breaks_during_an_array_is_flagged_by_the_fourth_failure(site):
    tasks(site, "node2", (1, 2), 0)
    for number in range(10, 22, 3):
        assert site.flagged == []
        tasks(site, "node1", [number - 2], 0)
        tasks(site, "node3", [number - 1], 0)
        tasks(site, "node2", [number], 1)
    assert site.flagged == ["node2"]


def test_a_broken_array_flags_nothing_though_its_first_tasks_land_on_one_host(site):
    for index, name in enumerate(NODES):
        tasks(site, name, range(index * 8 + 1, index * 8 + 9), 1)
    assert never_flagged(site)


def test_an_array_that_often_fails_elsewhere_too_flags_nothing(site):
    for number in range(1, 60, 3):
        tasks(site, NODES[number % 2 * 2], [number], 1)
        tasks(site, NODES[number % 2 * 2], [number + 1, number + 2], 0)
    tasks(site, "node2", range(61, 80, 4), 1)
    assert never_flagged(site)


def test_a_row_of_bad_inputs_flags_nothing_if_other_work_succeeds_there(site):
    tasks(site, "node1", range(1, 5), 0)
    tasks(site, "node2", range(5, 8), 1)
    site.end("bob", "node2", status=0, ran=900)
    tasks(site, "node2", range(8, 15), 1)
    assert never_flagged(site)


def test_nor_if_the_next_task_runs_on(site):
    tasks(site, "node1", range(1, 5), 0)
    tasks(site, "node2", [5], 0)
    tasks(site, "node2", range(6, 14), 1)
    site.start("alice", "node2", task=14)
    assert never_flagged(site)


def test_a_later_job_that_succeeds_clears_an_arrays_flag_but_leaves_its_record(site):
    tasks(site, "node1", range(1, 5), 0)
    tasks(site, "node2", range(5, 10), 1)
    site.end("bob", "node2", status=0)
    assert site.flagged == [] and len(site.cluster.failures.flags) == 1


def test_a_row_on_an_idle_host_leaves_no_record_if_the_next_task_succeeds(site):
    tasks(site, "node1", range(1, 5), 0)
    tasks(site, "node2", range(5, 10), 1)
    assert site.flagged == ["node2"]
    tasks(site, "node2", [10], 0)
    assert never_flagged(site)


def test_two_broken_scripts_that_also_fail_on_one_other_host_flag_nothing(site):
    site.end("carol", "node3", status=0)
    for owner, on in [("bob", "node1")] * 3 + [("alice", "node1")] * 2:
        site.end(owner, on, name=f"{owner}s")
    site.end("carol", "node1", status=0, ran=1)
    for owner in TWO_USERS:
        site.end(owner, "node2", name=f"{owner}s")
    assert "node2" not in site.flagged
    site.idle(150)
    assert "node2" not in [flag.host for flag in site.cluster.failures.flags.values()]


def test_one_unrelated_failure_elsewhere_withdraws_no_flag(site):
    site.end("alice", "node1", status=0)
    site.idle(30)
    site.break_host()
    site.drain("node2")
    site.idle(30)
    site.end("alice", "node1", name="other")
    site.end("alice", "node1")
    site.idle(150)
    assert site.flagged == ["node2"]


def test_the_evidence_names_an_arrays_tasks_as_their_owner_does(site):
    for task, owner in enumerate(TWO_USERS, 1):
        site.end(owner, "node2", task=task if owner == "alice" else None)
    assert site.machine("node2").suspicion.job_ids[::2] == ["7_1", "7_3", "7_5"]
