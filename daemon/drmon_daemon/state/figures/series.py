"""The latest attempt's CPU and memory over time, in a bounded number of steps that widen.

Each step has two 32-bit floats: the CPU seconds used, and the most memory held. The CPU seconds are
NaN if a host went unheard for most of the step.
"""

import math
import struct
from array import array

from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.model import Job, Series
from drmon_schemas.jobs import JobSeries

MAX_STEPS = 96
LEAST_STEP = 1.0
#: A host that is unheard for more than this many intervals leaves a gap in the series.
GAP = 3
#: A step at the edge of such a gap still counts if at most this part of it lies in the gap.
_MOST_UNHEARD = 0.5
_UNSEEN = -1.0
#: Keeps 10 significant bits of a 32-bit float. The rest is noise, which does not compress.
_KEPT_BITS, _HALF = 0xFFFFC000, 0x2000
_STEP = struct.Struct("ff")
_BLANK = _STEP.pack(0.0, _UNSEEN)


def note_cpu(job: Job, seconds: float, since: float, until: float, interval: float) -> None:
    """Spread CPU time evenly over the steps between two readings of a task."""
    series, attempt = job.series, max(1, len(job.attempts))
    if series is None or series.attempt != attempt:
        start = since if until - since <= GAP * interval else until
        # A step is two intervals long, so that it has a sample from every host.
        series = job.series = Series(attempt, start, max(LEAST_STEP, 2 * interval), bytearray())
    if until <= series.start:
        return
    last = _reach(series, until)
    begin, end = (since - series.start) / series.step, (until - series.start) / series.step
    if begin >= last:
        _add_cpu(series, last, seconds)
        return
    blind = until - since > max(GAP * interval, series.step)
    rate = seconds / (end - begin)
    for index in range(max(0, int(begin)), last + 1):
        part = min(end, index + 1) - max(begin, index)
        _add_cpu(series, index, math.nan if blind and part > _MOST_UNHEARD else rate * part)


def _add_cpu(series: Series, index: int, seconds: float) -> None:
    before, most = _STEP.unpack_from(series.cells, place := index * _STEP.size)
    _STEP.pack_into(series.cells, place, before + seconds, most)


def note_memory(job: Job, memory: int, now: float) -> None:
    if (series := job.series) and now >= series.start:
        place = _reach(series, now) * _STEP.size
        seconds, most = _STEP.unpack_from(series.cells, place)
        if memory > most:
            _STEP.pack_into(series.cells, place, seconds, memory)


def _reach(series: Series, time: float) -> int:
    """Extend or coarsen the series to include that time, and return the index of its step."""
    while (index := int((time - series.start) / series.step)) >= MAX_STEPS:
        old, merged = array("f", series.cells + _BLANK), array("f")
        for i in range(0, len(old) - 2, 4):
            merged.extend((old[i] + old[i + 2], max(old[i + 1], old[i + 3])))
        series.cells, series.step = bytearray(merged), 2 * series.step
    if (lacking := index + 1 - len(series.cells) // len(_BLANK)) > 0:
        series.cells += _BLANK * lacking
    return index


def round_off(series: Series) -> None:
    """Round an ended job's steps by at most 0.2%. Memory goes down, to stay within the peak."""
    bits = array("I", series.cells)
    bits[::2] = array("I", [(cpu + _HALF) & _KEPT_BITS for cpu in bits[::2]])
    bits[1::2] = array("I", [memory & _KEPT_BITS for memory in bits[1::2]])
    series.cells = bytearray(bits)


def shows_cpu_time(series: Series | None, attempt: int, cpu_time: float | None) -> bool:
    """Whether the series is this attempt's, and has all of its CPU time."""
    if not (series and series.attempt == attempt and cpu_time):
        return False
    # A step that was not heard makes the sum NaN, which fails the test.
    return abs(sum(array("f", series.cells)[::2]) - cpu_time) <= 0.05 * cpu_time


def job_series(job: Job, uid: str) -> JobSeries:
    coverage = SampleCoverage(job)
    if (series := _own_series(job)) is None or not coverage.covers_hosts():
        return JobSeries(job_uid=uid)
    through = coverage.through()
    last = max(record.seen for record in coverage.records) if through is None else through
    whole = _step_at(series, last)
    cells = array("f", series.cells)
    for since, until in coverage.unmeasured_times():
        first, stop = max(0, _step_at(series, since)), _step_at(series, min(until, last)) + 1
        for index in range(first, min(stop, len(cells) // 2)):
            cells[2 * index] = math.nan
    cpus: list[float | None] = []
    memory: list[int | None] = []
    for index, (seconds, held) in enumerate(zip(cells[::2], cells[1::2], strict=True)):
        cpus.append(_cpus(series, seconds) if index < whole else None)
        measured = index <= whole and not math.isnan(seconds)
        memory.append(int(held) if measured and held != _UNSEEN else None)
    return JobSeries(job_uid=uid, start=series.start, step=series.step, cpus=cpus, memory=memory)


def busy_cpus(job: Job, coverage: SampleCoverage, through: float | None) -> float | None:
    """The CPUs that a running job kept busy in the last complete step."""
    if (series := _own_series(job)) is None or through is None or not coverage.covers_allocation():
        return None
    place = (_step_at(series, through) - 1) * _STEP.size
    if not 0 <= place < len(series.cells):
        return None
    return _cpus(series, _STEP.unpack_from(series.cells, place)[0])


def _own_series(job: Job) -> Series | None:
    """The series, unless it is still that of an earlier attempt."""
    series = job.series
    return series if series and series.attempt == (len(job.attempts) or 1) else None


def _step_at(series: Series, time: float) -> int:
    """The step of a time. Earlier steps are complete once every running task is read after it."""
    return int((time - series.start) // series.step)


def _cpus(series: Series, seconds: float) -> float | None:
    return None if math.isnan(seconds) else round(seconds / series.step, 3)
