"""Whether an ended job had come near its limit on virtual memory, which leaves few other signs."""

from collections import Counter
from typing import NamedTuple

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.script_lines import ask_for_more
from drmon_daemon.report.limits import VIRTUAL_MEMORY
from drmon_daemon.state.figures.memory_limits import virtual_limit
from drmon_daemon.state.model import Attempt
from drmon_schemas.units import size

#: Samples miss the last growth, and the allocation that fails may be large.
NEAR = 0.85
#: Tasks that end within this many seconds of the last one ran until the job's end.
_TOGETHER = 10.0


class NearLimit(NamedTuple):
    machine: str
    peak: int
    limit: int

    def __str__(self) -> str:
        peak, limit = size(self.peak), size(self.limit)
        return f"its virtual memory on {self.machine} had reached {peak}, with a limit of {limit}"


def near_virtual_limit(evidence: Evidence) -> NearLimit | None:
    attempt, records = evidence.job.current_attempt, evidence.usage.coverage.records
    if not (attempt and records and evidence.job.end):
        return None
    last = max(record.seen for record in records)
    peaks: Counter[str] = Counter()
    for record in records:
        if record.seen >= last - _TOGETHER:
            peaks[record.usage.machine_name] += record.peak_virtual
    for machine, peak in peaks.most_common():
        if (limit := virtual_limit(attempt, machine)) and peak >= NEAR * limit:
            return NearLimit(machine, peak, limit)
    return None


def ask_for_more_virtual(evidence: Evidence, attempt: Attempt | None) -> str:
    limit = attempt.enforced.virtual_memory_limit if attempt and attempt.enforced else None
    return ask_for_more(evidence, VIRTUAL_MEMORY, limit, "make the job need less")
