"""The times from which jobs may be missing, less those that imports have filled in."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from drmon_daemon.state.cluster import Covered
from drmon_daemon.state.imports.batch import RENEW_AFTER
from drmon_daemon.storage.reader import Reader
from drmon_schemas.consumption import Gap
from drmon_schemas.history import Span

MAX_GAPS = 100
#: Schedulers' books have whole seconds, so less than this between two imports is no gap.
_SLIVER = 1.0


def missing(
    reader: Reader, span: Span, horizon: float, agents: Collection[str], open_gaps: Iterable[Gap]
) -> list[Gap]:
    """Retention has reached `horizon`. A time is filled in once it is for each of the `agents`."""
    db, facts, (since, until) = reader.connection, reader.facts(), span
    kept_since = max(horizon, facts.get("prunedTo", 0))
    if kept_since > facts["began"]:
        gaps = [Gap(start=0, end=kept_since, cause="older history is not kept")]
    else:
        gaps = [Gap(start=0, end=facts["began"], cause="drmon's records had not begun")]
    saved = db.execute("SELECT * FROM gaps WHERE stop >= ? AND start < ?", span)
    gaps += [*open_gaps, *(Gap(start=start, end=end, cause=why) for start, end, why in saved)]
    query = "SELECT * FROM imports WHERE stop >= ? AND start <= ?"
    imports = list(map(Covered._make, db.execute(query, span)))
    filled = [(-math.inf, math.inf)]
    for own in [[row for row in imports if row.sender == a] for a in agents] or [imports]:
        # What was imported after the last pruning is whole, even if the retention was once shorter.
        since_of = (kept_since if row.time <= facts.get("prunedAt", 0) else horizon for row in own)
        whole = _joined(chain(*map(_still_kept, own, since_of)))
        filled = [(max(a, c), min(b, d)) for a, b in filled for c, d in whole if a <= d and c <= b]
    return [
        Gap(start=start, end=end, cause=gap.cause)
        for gap in gaps
        if (gap.end > since or gap.start >= since) and gap.start < until
        for start, end in _without((max(gap.start, since), min(gap.end, until)), filled)
    ]


def _still_kept(row: Covered, kept_since: float) -> list[Span]:
    """A job is kept from its end or, if it was past retention at its import, from then."""
    parts = [(max(row.start, kept_since), row.stop)]
    if row.time - RENEW_AFTER >= kept_since:
        parts.append((row.start, min(row.stop, row.horizon)))
    return [(start, stop) for start, stop in parts if start < stop]


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1] + _SLIVER:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def _without(gap: Span, filled: list[Span]) -> list[Span]:
    start, end = gap
    touching = [span for span in filled if span[0] <= end and span[1] >= start]
    if not touching:
        return [gap]
    left = []
    for first, last in [*touching, (end, end)]:
        if first - start > _SLIVER:
            left.append((start, first))
        start = max(start, last)
    return left


def shown(gaps: list[Gap]) -> list[Gap]:
    """The longest, in order, and one that stands for the rest."""
    gaps = sorted(gaps, key=lambda gap: gap.start - gap.end)
    kept, rest = gaps[:MAX_GAPS], gaps[MAX_GAPS:]
    if rest:
        start, end = min(gap.start for gap in rest), max(gap.end for gap in rest)
        kept.append(Gap(start=start, end=end, cause=f"{len(rest)} shorter gaps lie in this time"))
    return sorted(kept, key=lambda gap: gap.start)


def enclose(gaps: list[Gap]) -> Callable[[float, float], bool]:
    """A test of whether a time lies wholly in the gaps."""
    spans = _joined((gap.start, gap.end) for gap in gaps)
    return lambda start, end: any(first <= start and end <= last for first, last in spans)


def wanted(gaps: list[Gap]) -> list[Span]:
    """What an agent should fill in, newest first."""
    return _joined((gap.start, gap.end) for gap in gaps if gap.end - gap.start > _SLIVER)[::-1]
