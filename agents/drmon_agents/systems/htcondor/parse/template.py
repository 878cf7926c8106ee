"""A job ad's requests, as a `JobTemplate`."""

import re

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_schemas.jobs import JobTemplate

MIB = 2**20

#: The numeric requests, each with the size of its unit in bytes, seconds or items.
_REQUESTS = {
    "RequestCpus": 1,
    "RequestGPUs": 1,
    "RequestMemory": MIB,
    "RequestDisk": 1024,
    "AllowedJobDuration": 1,
    "AllowedExecuteDuration": 1,
}
_CONDITIONS = ("Requirements", "RequireGPUs", "ConcurrencyLimits")
_OTHERS = (
    *("JobBatchName", "Cmd", "Iwd", "In", "Out", "Err", "AccountingGroup", "ProjectName"),
    *("JobPrio", "MinHosts", "MaxHosts", "DeferralTime", "NotifyUser", "Rank", "AcctGroupUser"),
)
_WORD = re.compile(r"(?:[^\s']|'[^']*')+")
_QUOTED = re.compile(r"'((?:[^']|'')*)'")


def attributes(redaction: Redaction) -> tuple[str, ...]:
    """The attributes to fetch. Arguments and variables are left out unless some may be shown."""
    arguments = ("Arguments", "Args") if redaction.commands else ()
    variables = ("Environment", "Env") if redaction.variables else ()
    return (*_REQUESTS, *_CONDITIONS, *_OTHERS, *arguments, *variables)


def template(job: Job, redaction: Redaction) -> JobTemplate:
    ad = job.ad
    command, address, rank = ad.text("Cmd"), ad.text("NotifyUser"), ad.source("Rank")
    durations = ad.number("AllowedJobDuration"), ad.number("AllowedExecuteDuration")
    memory = total_request(job, "RequestMemory")
    return JobTemplate(
        job_name=ad.text("JobBatchName"),
        remote_command=command,
        args=redaction.arguments(command, _arguments(ad)),
        job_environment=redaction.environment(_environment(ad)),
        working_directory=ad.text("Iwd"),
        input_path=ad.text("In"),
        output_path=ad.text("Out"),
        error_path=ad.text("Err"),
        queue_name=job.schedd,
        accounting_id=_accounting_group(ad),
        project=ad.text("ProjectName"),
        priority=ad.signed("JobPrio"),
        min_slots=total_request(job, "RequestCpus"),
        max_slots=total_request(job, "RequestCpus", "MaxHosts"),
        start_time=ad.instant("DeferralTime"),
        email=[address] if address else None,
        wallclock_limit=min((limit for limit in durations if limit is not None), default=None),
        memory_limit=memory * MIB if memory else None,
        hard={name: text for name in (*_REQUESTS, *_CONDITIONS) if (text := ad.source(name))},
        hard_values={
            name: amount * unit
            for name, unit in _REQUESTS.items()
            if (amount := ad.number(name)) is not None
        },
        soft={"Rank": rank} if rank and ad.number("Rank") != 0 else {},
    )


def total_request(job: Job, request: str, nodes: str = "MinHosts") -> int | None:
    """A request summed over the job's nodes. HTCondor gives it for each node."""
    if not job.parallel:
        return job.ad.count(request)
    ads = (job.ad, *job.others)
    # The history may hold only the first of a parallel job's ads.
    if len(ads) < (job.ad.count("TotalSubmitProcs") or 1):
        return None
    total = 0
    for ad in ads:
        amount, count = ad.count(request), ad.count(nodes)
        if amount is None or count is None:
            return None
        total += amount * count
    return total


def _accounting_group(ad: Ad) -> str | None:
    """AccountingGroup is `group.user`. AcctGroup has the group alone, but no edit changes it."""
    charged, user = ad.text("AccountingGroup"), ad.text("AcctGroupUser") or ad.text("Owner")
    return charged and charged.removesuffix(f".{user}")


def _arguments(ad: Ad) -> list[str]:
    """Arguments and Environment have the newer syntax, and Args and Env the older."""
    newer = ad.text("Arguments")
    return _words(newer) if newer else (ad.text("Args") or "").split()


def _environment(ad: Ad) -> dict[str, str]:
    newer = ad.text("Environment")
    entries = _words(newer) if newer else (ad.text("Env") or "").split(";")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _words(text: str) -> list[str]:
    """Single quotes protect white space, and two of them within quotes stand for one."""
    return [
        _QUOTED.sub(lambda quoted: quoted[1].replace("''", "'"), word)
        for word in _WORD.findall(text)
    ]
