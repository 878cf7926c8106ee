from drmon_agents.scheduler.sanitising import sanitised
from drmon_schemas.jobs import JobTemplate
from tests.harness.reports import ended, running, waiting


def test_only_the_invalid_fields_are_lost(caplog):
    odd = JobTemplate(start_time=-5.0, cpu_limit=float("inf"), job_name="kept")
    job = sanitised(waiting(current=odd, job_owner="x" * 300, slots=-1))
    assert job == waiting(current=JobTemplate(job_name="kept"), job_owner=None, slots=None)
    assert "job.current.startTime" in caplog.text
    assert sanitised(running(on={"": 1})).job.allocated_machines == []


def test_a_valid_record_and_one_with_an_invalid_id_pass_unchanged():
    for record in (ended(), waiting(job_id="")):
        assert sanitised(record) == record
