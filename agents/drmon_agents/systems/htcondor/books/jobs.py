"""Turns the ads of ended jobs into `PastJob`s, and works out how far back a history reaches."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Baseline
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import TERMINAL, Status, group_ads
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.history import PastJob, Span
from drmon_schemas.reports import Accounting, JobGone

ADS_PER_SLICE = 1000


def end_of(ad: Ad) -> float | None:
    """When the job completed or was removed."""
    return ad.instant("EnteredCurrentStatus") or ad.instant("CompletionDate")


def is_wanted(ad: Ad, span: Span) -> bool:
    """Whether the job has ended, and one of its runs may have ended in this time."""
    end = end_of(ad)
    if end is None or ad.count("JobStatus") not in TERMINAL:
        return False
    return end >= span[0] and min(end, ad.instant("JobStartDate") or end) <= span[1]


def past_jobs(ads: Iterable[Ad], schedd: str, reporter: Reporter) -> list[PastJob]:
    jobs, orphans = group_ads(ads, schedd)
    found = []
    for job in jobs:
        records = endings.job_ended(job, Baseline(), reporter)
        found.append(PastJob(job.id, [r for r in records if isinstance(r, Accounting | JobGone)]))
    for job in orphans:
        if job.status == Status.REMOVED:
            gone = replace(endings.removal(job), job=reporter.waiting(job))
            found.append(PastJob(job.id, [gone]))
    return found


def reach(oldest: Sequence[Ad]) -> float:
    """Since when a history is whole, given its oldest ads in the order of their writing.

    It is whole for all time if it has every cluster that was submitted before its first end.
    """
    first = end_of(oldest[0]) or math.inf
    clusters = {ad.count("ClusterId") or 0 for ad in oldest}
    older = (ad.count("ClusterId") or 0 for ad in oldest if (ad.instant("QDate") or 0) <= first)
    last = max(older, default=1)
    newer = min((number for number in clusters if number > last), default=last + 1)
    has_first = any((ad.count("ClusterId"), ad.count("ProcId")) == (1, 0) for ad in oldest)
    if has_first and newer <= len(clusters) + 1 and clusters.issuperset(range(1, newer)):
        return -math.inf
    # A job that was left in the queue is written long after its end.
    return max(end_of(ad) or math.inf for ad in oldest[:3])
