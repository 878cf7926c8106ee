"""Short ways to write what an import sends."""

from drmon_schemas.enums import Scope
from drmon_schemas.history import PastJob
from drmon_schemas.jobs import JobTemplate
from tests.harness.reports import T0, ended, shares


def past_end(job_id="1", start=T0 + 10, finish=None, on=None, account=None, qos=None, **fields):
    """One attempt, as Slurm's books have it. `job` has more fields of its report."""
    on = {"node1": 1} if on is None else on
    asked = JobTemplate(accounting_id=account, drms_specific={"qos": qos} if qos else {})
    job = {
        "current": asked,
        "dispatch_time": start,
        "allocated_machines": shares(**on),
        "slots": sum(filter(None, on.values())) or None,
    }
    return ended(
        job_id,
        start=start,
        finish=start + 100 if finish is None else finish,
        on=None,
        job=job | fields.pop("job", {}),
        **{"scope": Scope.ATTEMPT, "dispatch_time": start} | fields,
    )


def past(*records):
    first = records[0]
    return PastJob(getattr(first, "job_id", None) or first.array_job_id, list(records))
