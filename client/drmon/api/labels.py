"""What a job is booked under, and the hosts that it ran on."""

from drmon_schemas.jobs import JobSummary


def account(job: JobSummary) -> str | None:
    return job.current.accounting_id if job.current else None


def project(job: JobSummary) -> str | None:
    return job.current.project if job.current else None


def qos(job: JobSummary) -> str | None:
    name = job.current.drms_specific.get("qos") if job.current else None
    return name if isinstance(name, str) else None


def machines(job: JobSummary) -> list[str]:
    """Every host that any attempt held, once, in the order of first use."""
    allocations = [
        allocation
        for attempt in job.attempts
        for allocation in (*(s.machines for s in attempt.stretches), attempt.allocated_machines)
    ]
    shares = (share for each in (*allocations, job.allocated_machines) for share in each)
    return list(dict.fromkeys(share.machine_name for share in shares))


def ran_on(job: JobSummary, machine: str) -> bool:
    """As in the daemon's filter, a domain counts only if both names have one."""
    wanted = machine.lower()
    return any(
        wanted in (name, name.partition(".")[0]) or name == wanted.partition(".")[0]
        for name in map(str.lower, machines(job))
    )


BOOKED_UNDER = {"Account": account, "Project": project, "QOS": qos}
