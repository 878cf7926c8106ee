"""The memory that a job is matched with, and where its limits came from.

HTCondor plans with no duration: it matches jobs to what is free now.
"""

import functools
import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from drmon_agents.scheduler.setting_history import Period, possible
from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_agents.systems.htcondor.parse.template import MIB
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import JobTemplate, Origins
from drmon_schemas.reports import JobReport

#: A partitionable slot rounds each request up to a multiple of this many MiB, by default.
_QUANTUM = 128
#: condor_submit's default in older releases. No user would type this, so it counts as inherited.
_OLD_DEFAULT = "ifthenelse(memoryusage=!=undefined,memoryusage,(imagesize+1023)/1024)"


def request_origin(job: Job, defaults: Sequence[Period[str]]) -> Origin | None:
    """Where RequestMemory came from. `defaults` is the history of JOB_DEFAULT_REQUESTMEMORY."""
    if not (given := job.ad.source("RequestMemory")):
        return None
    if (text := _normalised(given)) == _OLD_DEFAULT:
        return Origin.INHERITED
    candidates = [_normalised(each) for each in possible(defaults, job.submission_time)]
    if text in candidates:
        return Origin.EQUALS_DEFAULT
    # HTCondor reformats expressions, so two different texts may be the same expression.
    comparable = text.isdecimal() or all(each.isdecimal() for each in candidates)
    return Origin.DECLARED if candidates and comparable else None


def with_slot_memory(report: JobReport, job: Job) -> JobReport:
    """The report, with the memory of the latest run's slot as its plan, if the ad gives that."""
    # A parallel job's ad has the figure of one node.
    if job.parallel or not job.takes_slots or not (size := job.ad.count("MemoryProvisioned")):
        return report
    known, asked = report.origins or Origins(), job.ad.count("RequestMemory")
    # A static slot has the size that the site gave it.
    larger = asked is not None and size > math.ceil(asked / _QUANTUM) * _QUANTUM
    origin = Origin.INHERITED if larger else known.memory_limit
    return replace(report, planned_memory=size * MIB, origins=replace(known, planned_memory=origin))


def origins(asked: JobTemplate, memory: Origin | None, planned: Origin | None) -> Origins | None:
    found = Origins(
        wallclock_limit=Origin.DECLARED if asked.wallclock_limit else None,
        memory_limit=memory,
        planned_memory=planned,
    )
    return None if found == Origins() else found


@functools.lru_cache(maxsize=256)
def _normalised(expression: str) -> str:
    return re.sub(r"\s", "", re.sub(r"\bisnt\b", "=!=", expression.lower()))
