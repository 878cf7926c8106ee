import pytest

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import Past
from drmon_schemas.wording import Wording
from tests.harness.daemon.failing import TWO_USERS, Failing
from tests.harness.reports import running, waiting

WORDS = Wording(host="node", exclude="--exclude={}", array="--array={}")


@pytest.fixture
def site():
    site = Failing()
    site.cluster.schedulers["master"].wording = WORDS
    site.idle(100)
    return site


def blame(site, job_id, viewer=None):
    job = site.cluster.newest(job_id) if isinstance(job_id, str) else job_id
    evidence = Evidence(
        site.cluster, job, site.now, Past(), lambda ref: viewer in (None, ref.owner)
    )
    return [finding for finding in judge(evidence).findings if finding.kind == "BAD_HOST"]


def test_a_job_that_failed_before_the_flag_is_told_and_of_others_only_totals(site):
    ids = site.break_host()
    (found,) = blame(site, ids[0], "alice")
    assert found.summary == (
        "The job failed on node2, which is probably at fault: "
        "5 jobs of 2 users failed there within 12s, each soon after starting."
    )
    assert "keep off that node with `--exclude=node2`" in found.advice
    assert (found.machines, sorted(found.job_ids)) == (["node2"], ids[::2])


def test_it_is_still_told_after_the_flag_has_cleared_and_the_job_has_left_memory(site):
    job = site.cluster.newest(site.break_host()[0])
    site.idle(4000)
    assert site.flagged == [] and job.number not in site.cluster.jobs
    (found,) = blame(site, job)
    assert "which was probably at fault" in found.summary and "has cleared" in found.advice


def test_other_jobs_are_told_nothing(site):
    earlier = site.end("carol", "node2")
    site.end("carol", "node2", status=0)
    site.break_host()
    own_end = site.end("carol", "node2", None, cause="WALLCLOCK_LIMIT")
    elsewhere, runs = site.end("carol", "node1"), site.start("carol", "node2")
    site.end("bob", "node2")
    site.end("carol", "node2", status=0)
    later = site.end("carol", "node2")
    assert not any(blame(site, job_id) for job_id in (earlier, own_end, elsewhere, runs, later))


def test_a_requeued_job_is_told_until_it_runs_again(site):
    job_id = site.break_host(status=None, cause="START_FAILED", final=False)[0]
    site.send(waiting(job_id))
    (found,) = blame(site, job_id)
    assert found.summary.startswith("The job's last attempt failed on node2")
    site.send(running(job_id, site.now))
    assert not blame(site, job_id)


def test_an_array_is_told_which_of_its_tasks_to_rerun(site):
    site.end("alice", "node1", task=1, ago=60, ran=500)
    for number in (2, 3, 4, 9):
        site.end("alice", "node2", task=number)
    for owner in TWO_USERS[1::2]:
        site.end(owner, "node2")
    (found,) = blame(site, "7")
    assert found.summary.startswith("4 tasks of the array failed on node2, which is probably")
    assert found.array_task_ids == "2-4,9" and "`--array=2-4,9`" in found.advice
