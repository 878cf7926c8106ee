"""The figures that the release got wrong for the recordings, and that differ on purpose."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tests.harness.release.comparing import MISSING


class Correction(NamedTuple):
    reason: str
    #: Matches the end of a path such as `slurm.stored.jobs.items.done-3.cpuTime`.
    pattern: str
    #: Called with the old value and the new.
    allows: Callable

    def covers(self, path, old, new):
        return bool(re.search(f"(?:{self.pattern})$", path)) and self.allows(old, new)


def gone(old, new):
    return new in (None, MISSING)


def less_or_gone(old, new):
    return gone(old, new) or new < old


def more(old, new):
    return not gone(old, new) and new > old


CORRECTIONS = [
    Correction(
        "released agents can miss a peak, so no memory efficiency or waste rests on theirs",
        r"efficiency\.memory|unusedMemoryTime|(memory_efficiency_ratio|unused_memory_bytes)\{.*",
        gone,
    ),
    Correction(
        "the note that says so",
        r"suggestions\.0\.notes\.0",
        lambda old, new: "no limit on memory" in new,
    ),
    Correction(
        "they also miss a task's last CPU time, which is a floor until sacct has it",
        r"^slurm\..*(efficiency\.cpu|cpu_efficiency_ratio\{.*)",
        gone,
    ),
    Correction(
        "slots with only a floor for their CPU time are not idle",
        r"idleSlotTime|owner_idle_slots\{.*",
        less_or_gone,
    ),
    Correction("jobs are missing until the first poll", r"replayed\..*gaps\.0\.end", more),
    Correction("they are unmeasured", r"unmeasuredSlotTime|owner_unmeasured_slots\{.*", more),
    Correction(
        "a suspension is no part of the time in which a job could use its CPUs",
        r"late-5\.(\d\.job\.)?efficiency\.cpu|cpu_efficiency_ratio\{job_id=5\}",
        more,
    ),
    Correction(
        "kills are unknown, not 0, unless a host has counted them to the end",
        r"\.oomKills",
        lambda old, new: (old, new) == (0, None),
    ),
    Correction(
        "an array's own record follows its tasks, and has events for that",
        r"(-rest(\.\d\.job)?|jobs/10)\.(startTime|updateTime)|-rest\.[2-9]\.(event|time|sequence)"
        r"|-rest\.[2-9]\.job\.(jobState|annotation|taskCount)",
        lambda old, new: not gone(old, new),
    ),
    Correction(
        "those events take numbers",
        r"[sS]equence|drmon_events_total\{\}",
        more,
    ),
    Correction(
        "those records take numbers too, so the jobs that come after them get others",
        r"(\.replayed\..*|\.resumed\..*sweep-(19|10\.3)\.(\d\.job\.)?)jobUid",
        lambda old, new: old[:13] == new[:13],
    ),
]
