"""Short ways to write what agents send."""

from drmon_schemas.activity import Threads
from drmon_schemas.enums import JobState, Original, Role, Scope
from drmon_schemas.jobs import JobTemplate, TaskUsage
from drmon_schemas.reports import Accounting, AttemptEnd, JobChanged, JobReport, TaskEnded
from drmon_schemas.resources import SlotInfo

#: A plausible time, and the default submission time of jobs.
T0 = 1_700_000_000.0


def shares(**slots):
    return [SlotInfo(name, count) for name, count in slots.items()]


def report(job_id="1", state=JobState.QUEUED, **fields):
    usual = {
        "job_owner": "alice",
        "job_name": "work",
        "submission_time": T0,
        "slots": 1,
        "current": JobTemplate(hard={}, soft={}),
        "original": Original.KNOWN,
    }
    return JobReport(job_id=job_id, job_state=state, **usual | fields)


def waiting(job_id="1", state=JobState.QUEUED, **fields):
    return JobChanged(report(job_id, state, **fields))


def running(job_id="1", at=T0 + 10, on=None, state=JobState.RUNNING, **fields):
    on = on or {"node1": 1}
    placement = {"dispatch_time": at, "allocated_machines": shares(**on), "queue_name": "all.q"}
    return JobChanged(report(job_id, state, **{"slots": sum(on.values())} | placement | fields))


def _role(task_id):
    return Role.MASTER if task_id in ("master", "batch.0") else Role.SLAVE


def task(job_id="1", task_id="master", on="node1", start=T0 + 10.5, cpu=0.0, **fields):
    return TaskUsage(
        job_id=job_id,
        task_id=task_id,
        machine_name=on,
        role=_role(task_id),
        start_time=start,
        cpu_time=cpu,
        **{"source": "proc", "job_owner": "alice"} | fields,
    )


def blocked_task(job_id, owner):
    """A task whose running job has a finding: it has done nothing but wait for I/O."""
    return task(job_id, job_owner=owner, floors=(), threads=Threads(blocked_time=1e10))


def task_ended(*args, finish=T0 + 50, **fields):
    return TaskEnded(task(*args, finish_time=finish, **fields))


def line(
    job_id="1", task_id="master", on="node1", start=T0 + 11, finish=T0 + 50, cpu=1.0, **fields
):
    """An accounting record that ends no attempt."""
    return Accounting(
        job_id=job_id,
        task_id=task_id,
        role=_role(task_id),
        machine_name=on,
        start_time=start,
        finish_time=finish,
        cpu_time=cpu,
        **{"scope": Scope.TASK} | fields,
    )


def ended(job_id="1", status=0, cause=None, final=True, submitted=T0, job=None, **fields):
    """The accounting record that ends an attempt."""
    known = {"queue_name": "all.q", "current": None, "original": Original.UNKNOWN} | (job or {})
    return line(
        job_id,
        end=AttemptEnd(final=final, exit_status=status, cause=cause),
        job=report(job_id, JobState.RUNNING, submission_time=submitted, **known),
        **fields,
    )
