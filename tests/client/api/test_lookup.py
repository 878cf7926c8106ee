"""Finding a job or a machine by the name that a user types."""

import pytest

from drmon import JobFilter, MonitoringSession, UnknownJobError, UnknownMachineError


def test_ids_as_people_and_submit_commands_write_them(mixed_site):
    session = MonitoringSession(mixed_site.url)
    meant = {"7_5": "21", "10+0": "10", "10+1": "11", "10+2": "14", "12.10": "12.10"}
    meant |= {"\ufeff 2\r\n": "2", "2;cluster": "2", "7.1-10:1": "7", "7_[6-14%2]": "7"}
    assert {typed: session.get_job(typed).job_id for typed in meant} == meant
    for typed, complaint in {
        "10+3": "knows no job",
        "30.0": "as in '30.0@submit.example.org'",
        "1+1": "knows no job",
        "7_6": "has not been seen to start; its array has the id '7'",
        "1\n2": "several lines",
    }.items():
        with pytest.raises(UnknownJobError, match=complaint):
            session.get_job(typed)
    with pytest.raises(UnknownMachineError):
        session.get_machine_info("node3")
    for wanted in (JobFilter(job_id=21), JobFilter(job_id="7_5")):
        assert [job.job_id for job in session.get_all_jobs(wanted)] == ["21"]
