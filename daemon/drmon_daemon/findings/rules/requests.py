"""A job against what it asked for, and against its earlier runs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from drmon_daemon.findings.crashes import crashes, has_memory_kill, last_steps
from drmon_daemon.findings.earlier_runs import Run
from drmon_daemon.findings.evidence import Evidence, Note, Rule
from drmon_daemon.findings.script_lines import ask_for_less
from drmon_daemon.report.limits import MEMORY, TIME
from drmon_daemon.report.recurring import MIN_RUNS
from drmon_daemon.state.figures.attempt_use import AttemptUse
from drmon_daemon.state.figures.demand import NOTHING
from drmon_daemon.state.figures.steps import with_own_limits
from drmon_daemon.state.job_index import by_machine
from drmon_daemon.state.model import short_name
from drmon_daemon.state.usage.activity import BYTE, QUIET
from drmon_schemas.enums import JobState, Origin, SubState
from drmon_schemas.findings import FindingKind
from drmon_schemas.jobs import Origins
from drmon_schemas.units import counted, duration, exact_duration, size

#: One run predicts the next badly, so a request cut on its evidence keeps a wide margin.
MEMORY_MARGIN, TIME_MARGIN = 1.5, 2.0
#: Runs agree if the longest took at most this many times as long as the shortest.
AGREEMENT = 1.5
#: Up to this many of the latest runs may have been slow already.
MOST_SLOW_RUNS = 3
#: The CPU seconds by which two runs of a job that does nothing may differ.
CPU_NOISE = 0.3


def unused_memory(evidence: Evidence) -> Iterator[Note]:
    if not (use := _whole_run(evidence)) or not (asked := use.memory_asked):
        return
    ceiling, thresholds, attempt = use.peak.ceiling, evidence.thresholds, use.attempt
    virtual = attempt.enforced.virtual_memory_limit if attempt.enforced else None
    # What is set aside may be virtual memory, whose peak has no ceiling.
    if ceiling is None or (virtual and asked >= virtual) or attempt.earlier_sizes:
        return
    need = _even_need(evidence, use, ceiling)
    if need is None or need >= thresholds.least_memory_use * asked:
        return
    if asked - need < thresholds.least_unused_mib * 2**20 or _has_whole_hosts(evidence, use):
        return
    own = with_own_limits(attempt, evidence.tasks) or any(
        record.facts.own_memory for record in evidence.usage.attempts[-1].step_records
    )
    # A suggestion allows for the batch system's own processes once, and each host has them.
    need += MEMORY.headroom * (len(attempt.hosts) - 1)
    advice = ask_for_less(evidence, MEMORY, need, asked, MEMORY_MARGIN)
    if own:
        advice = "Ask for less memory, in the steps' own requests and then in the job's"
    origins = attempt.origins or Origins()
    yield Note(
        f"It used at most {size(ceiling)} of the {size(asked)} of memory that it "
        f"{_got(origins.planned_memory or origins.memory_limit)}.",
        f"{advice}, so that it starts sooner and leaves room for other jobs.",
    )


def _even_need(evidence: Evidence, use: AttemptUse, ceiling: int) -> float | None:
    """The request that would cover the fullest host, whether it is split by hosts or by slots."""
    slots = {short_name(name): count for name, count in by_machine(use.attempt.machines).items()}
    if len(slots) < 2:
        return ceiling
    peaks: dict[str, int] = defaultdict(int)
    for task in evidence.tasks:
        host = short_name(task.machine_name)
        peaks[host] = max(peaks[host], task.job_peak_ceiling or 0)
    if not all(slots.get(host) for host in (*slots, *peaks)):
        return None
    total = sum(filter(None, slots.values()))
    needs = (peak * max(len(slots), total / (slots[host] or 1)) for host, peak in peaks.items())
    return max([ceiling, *needs])


def _has_whole_hosts(evidence: Evidence, use: AttemptUse) -> bool:
    """No other job could have used the memory of a host whose slots are all taken."""
    hosts, shares = evidence.cluster.hosts, by_machine(use.attempt.machines)
    listed = (host.listed if (host := hosts.get(name)) else None for name in shares)
    return bool(shares) and all(
        info and info.slots and (slots or 0) >= info.slots
        for info, slots in zip(listed, shares.values(), strict=True)
    )


def unused_time(evidence: Evidence) -> Iterator[Note]:
    if not (use := _whole_run(evidence)):
        return
    used, asked, thresholds = use.wallclock_used, use.wallclock_asked, evidence.thresholds
    if used is None or not asked or used >= thresholds.least_time_use * asked:
        return
    if asked - used < thresholds.least_unused_time:
        return
    origins = use.attempt.origins or Origins()
    yield Note(
        f"It ran for {duration(round(used))} of the {exact_duration(asked)} that it "
        f"{_got(origins.planned_duration or origins.wallclock_limit)}.",
        f"{ask_for_less(evidence, TIME, used, asked, TIME_MARGIN)}, so that the scheduler can fit "
        "it into gaps and start it sooner.",
    )


def _whole_run(evidence: Evidence) -> AttemptUse | None:
    """The attempt, if it shows what the job needs: it did all of the work, and all went well."""
    job = evidence.job
    if job.state is not JobState.DONE or not job.is_scheduled or len(job.attempts) != 1:
        return None
    if not (use := evidence.use) or (use.wallclock_used or 0) < evidence.thresholds.least_run:
        return None
    if _did_nothing(evidence, use):
        return None
    timed_out = any(step.cause == SubState.WALLCLOCK_LIMIT for step in last_steps(evidence))
    return None if timed_out or has_memory_kill(evidence) or crashes(evidence) else use


def _did_nothing(evidence: Evidence, use: AttemptUse) -> bool:
    """Its program may never have started. I/O that is unknown shows no work."""
    seconds = use.wallclock_used or 0
    if use.cpu_time is None or use.cpu_time >= NOTHING * seconds:
        return False
    moved = sum((task.read_bytes or 0) + (task.written_bytes or 0) for task in evidence.tasks)
    return BYTE * moved <= QUIET * seconds


def _got(origin: Origin | None) -> str:
    if origin is Origin.INHERITED:
        return "got by default"
    return "asked for" if origin is Origin.DECLARED else "had"


def slower_than_usual(evidence: Evidence) -> Iterator[Note]:
    thresholds, job = evidence.thresholds, evidence.job
    if len(evidence.past.earlier_runs) < MIN_RUNS or not (use := evidence.use):
        return
    runs = _usual(evidence.past.earlier_runs, thresholds.slowdown)
    running = job.ended_at is None
    if not runs or not use.length_is_known or use.attempt.earlier_sizes:
        return
    if evidence.is_stale if running else use.finish is None:
        return
    paused = sum(stretch.suspended_time for stretch in use.stretches)
    length, usual = (
        (use.finish or use.measured) - use.start - paused,
        median(r.length for r in runs),
    )
    if length < max(thresholds.slowdown * usual, usual + thresholds.least_run):
        return
    told = (
        f"It {'has run' if running else 'ran'} for {duration(round(length))}, {length / usual:.1f} "
        f"times the usual {duration(round(usual))} of {counted(len(runs), 'earlier run')}"
    )
    cpu, advice = _cpu_time(evidence, use, runs, length / usual - 1)
    yield Note(f"{told}{cpu}.", advice)


def _usual(runs: Sequence[Run], slowdown: float) -> Sequence[Run]:
    """The runs that agree, less any latest ones that were as slow as this one may be."""
    slow = slowdown * median(run.length for run in runs)
    for _ in range(MOST_SLOW_RUNS):
        runs = runs[:-1] if runs[-1].length >= slow else runs
    lengths = [run.length for run in runs]
    return runs if len(runs) >= MIN_RUNS and max(lengths) <= AGREEMENT * min(lengths) else ()


def _cpu_time(
    evidence: Evidence, use: AttemptUse, runs: Sequence[Run], growth: float
) -> tuple[str, str]:
    """The end of the summary, and the advice. The run time has grown by the part `growth`."""
    known = [run.cpu_time for run in runs if not math.isnan(run.cpu_time)]
    if use.cpu_time is not None and 2 * len(known) > len(runs):
        usual = median(known)
        figures = f"({duration(use.cpu_time)} against {duration(usual)})"
        more, in_step = use.cpu_time - usual, growth * usual
        if more >= max(in_step / 2, 2 * CPU_NOISE):
            return (
                f", and used more CPU time {figures}",
                "More CPU time points to more work, and not to a busy machine: compare its input, "
                "settings and code with the earlier runs'.",
            )
        if use.cpu_is_exact and more <= max(in_step / 4, CPU_NOISE):
            return (
                ", with little or no more CPU time",
                "It spent the extra time waiting, so look at the file system, the network and the "
                f"other jobs on its {evidence.words.host}.",
            )
    return "", f"Compare its input and its {evidence.words.host}s with those of the earlier runs."


RULES: dict[FindingKind, Rule] = {
    FindingKind.SLOWER_THAN_USUAL: slower_than_usual,
    FindingKind.UNUSED_MEMORY: unused_memory,
    FindingKind.UNUSED_TIME: unused_time,
}
