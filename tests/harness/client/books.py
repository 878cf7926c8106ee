"""Four jobs of early 2016 under three accounts, for a site in Berlin."""

from datetime import datetime
from zoneinfo import ZoneInfo

from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobGone
from tests.harness.client.history import GIB, HOUR
from tests.harness.reports import ended, report, running, waiting
from tests.harness.senders import Scheduler

ZONE = "Europe/Berlin"


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp()


def booked(account, qos, project=None):
    return JobTemplate(accounting_id=account, project=project, drms_specific={"qos": qos})


def _run(job_id, began, *, waited, hours, on, status=0, cause=None, **facts):
    start = berlin(began)
    times = {"start": start, "finish": start + hours * HOUR, "submitted": start - waited}
    slots, master = sum(on.values()), next(iter(on))
    return (
        running(job_id, start, on, submission_time=start - waited, **facts),
        ended(job_id, status, cause, on=master, cpu=None, job={"slots": slots, **facts}, **times),
    )


def populate(site):
    """Job 1 has two hours in each of two months, and job 31 runs while the clocks go forward."""
    never_run = {
        "job_owner": "carol",
        "current": booked("biology", "normal"),
        "submission_time": berlin("2016-03-15 09:00"),
    }
    Scheduler(site).send(
        *_run(
            "1",
            "2016-02-29 22:00",
            waited=HOUR,
            hours=4,
            on={"node1": 4},
            current=booked("physics", "normal", "lhc"),
            planned_memory=8 * GIB,
            billing=8,
        ),
        *_run(
            "2",
            "2016-03-10 10:00",
            waited=2 * HOUR,
            hours=10,
            on={"node1": 2, "node2.example.org": 6},
            status=1,
            job_owner="bob",
            current=booked("physics", "high"),
            reservation_id="course",
            planned_memory=16 * GIB,
            billing=12.5,
        ),
        *_run(
            "31",
            "2016-03-27 00:00",
            waited=600,
            hours=48,
            on={"node2.example.org": 1},
            status=None,
            cause="WALLCLOCK_LIMIT",
            job_name="fold",
            current=booked("=chem", "normal"),
            array_job_id="30",
            array_task_id=1,
            planned_memory=GIB,
            billing=1,
        ),
        waiting("4", **never_run),
        JobGone(
            job_id="4",
            cause="CANCELLED",
            finish_time=berlin("2016-03-15 10:00"),
            job=report("4", **never_run),
        ),
    )
    site.job("4", jobSubState="CANCELLED")
