"""Limits for recurring jobs, from what their runs have needed.

A limit is lowered only on figures that cannot be too low, and raised only on ones that cannot be
too high.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from drmon_daemon.report.limits import KINDS, Kind, forms_for, most_granted
from drmon_daemon.report.recurring import MIN_RUNS, RecurringJobs
from drmon_daemon.state.bounds import known_max
from drmon_daemon.storage.job_rows import ASKED, NEEDS
from drmon_daemon.storage.reader import Reader
from drmon_schemas.consumption import Suggestion
from drmon_schemas.directives import DirectiveForm, directives
from drmon_schemas.resources import Limits

#: The peak of a few runs predicts the next run less well, so it gets a wider margin.
MANY_RUNS, MARGIN_FOR_FEW, MARGIN_FOR_MANY = 20, 1.5, 1.25
#: A limit changes only if it can be cut to WORTHWHILE of itself, or a run used TIGHT of it.
WORTHWHILE, TIGHT = 0.75, 0.95
#: A time limit with fewer seconds to spare gets its directive's `if_close` note.
CLOSE = 600
MAX_SUGGESTIONS = 50

# A kill counts for as long as the store has it, whatever the range. A killed run needs at least
# its request for the limit that killed it; an infinite need means that limit is unknown.
_KILLED = f"""SELECT count(*), {", ".join(f"max({need})" for need in NEEDS)}, {
    ", ".join(
        f"max(CASE WHEN {need} >= {TIGHT} * coalesce({asked}, 1e999) THEN {need} END)"
        for need, asked in zip(NEEDS, ASKED, strict=True)
    )
} FROM kills WHERE owner IS :owner AND name = :name AND slots = :slots AND (
    :leader IS NULL OR owner = :leader OR account IN (SELECT value FROM json_each(:accounts))
    OR project IN (SELECT value FROM json_each(:accounts))
)"""

_load_forms = msgspec.json.Decoder(list[DirectiveForm]).decode


class _Evidence(NamedTuple):
    """The evidence about one limit from a recurring job's runs."""

    #: The most that a run is known to have needed, and the most that one can have needed.
    used: float | None
    ceiling: float | None
    #: Why there is no ceiling.
    doubt: str | None = None


def suggestions(
    reader: Reader,
    recurring: RecurringJobs,
    leader: tuple[str, Collection[str]] | None,
    forms: list[DirectiveForm],
) -> list[Suggestion]:
    """Suggestions that hold only notes, and no limit, come last."""
    user, accounts = leader or (None, ())
    visible = {"leader": user, "accounts": msgspec.json.encode(sorted(accounts)).decode()}
    limits: list[Suggestion] = []
    notes: list[Suggestion] = []
    for group in recurring.summaries(reader):
        kills = reader.connection.execute(_KILLED, group | visible).fetchone()
        if found := _suggestion(group, kills, forms):
            (notes if found.limits == Limits() else limits).append(found)
        if len(limits) == MAX_SUGGESTIONS:
            break
    return (limits + notes)[:MAX_SUGGESTIONS]


def _suggestion(
    group: dict[str, Any], kills: tuple[Any, ...], site_forms: list[DirectiveForm]
) -> Suggestion | None:
    owner, name, slots, runs = group["owner"], group["name"], int(group["slots"]), group["runs"]
    killed, *of_killed = kills
    current, own_forms = [group[asked] for asked in ASKED], group["directives"]
    forms = forms_for(site_forms, _load_forms(own_forms) if own_forms else [])
    margin = MARGIN_FOR_MANY if runs >= MANY_RUNS else MARGIN_FOR_FEW
    needed: dict[str, Any] = {}
    limits: dict[str, Any] = {}
    notes = []
    for index, (kind, asked) in enumerate(zip(KINDS, current, strict=True)):
        # Limits on CPU time and virtual memory free nothing, so none is added where there is none.
        if asked is None and kind.field in ("cpu_limit", "virtual_memory_limit"):
            continue
        evidence = _evidence(group, index, of_killed[index], of_killed[len(KINDS) + index])
        own = [form for form in forms if form.limit == kind.field]
        need, limit, why = _advice(kind, evidence, asked, margin, own)
        needed[kind.field], limits[kind.field] = need and math.ceil(need), limit
        if why:
            notes.append(f"no limit on {kind.words} is suggested, since {why}")
        elif limit and site_forms and not own:
            notes.append(f"no line is given for {kind.words}, since its script may refuse one")
        elif limit and need is not None and limit - need < CLOSE:
            notes += filter(None, (form.if_close for form in own))
    suggested = Limits(**limits)
    if suggested == Limits() and not notes:
        return None
    if killed and suggested != Limits():
        notes.append("a run that was killed at its limit may have needed far more")
    if (needed.get("wallclock_limit") or 0) > 10 * max(group["shortest"] or 0, 60):
        notes.append("its runs differ over tenfold in length, so they may not be one kind of job")
    asked_for = {kind.field: n and math.ceil(n) for kind, n in zip(KINDS, current, strict=True)}
    return Suggestion(
        job_owner=owner,
        job_name=name,
        slots=slots,
        runs=runs + killed,
        killed_runs=killed,
        margin=margin,
        needed=Limits(**needed),
        limits=suggested,
        current=Limits(**asked_for),
        directives=directives(forms, suggested, slots),
        notes=notes,
    )


def _evidence(
    group: dict[str, Any], index: int, of_killed: float | None, fatal: float | None
) -> _Evidence:
    """`of_killed` is the most that a killed run used, and `fatal` the highest limit that killed."""
    kind, need, runs = KINDS[index], NEEDS[index], group["runs"]
    used = known_max(group[need], of_killed)
    if used == math.inf:
        return _Evidence(None, None, "a run was killed at a limit that is not known")
    if kind.field == "memory_limit" and group["step_limited"] and group["hosts"] == 1:
        return _Evidence(used, None, "its steps have limits of their own")
    unmet = fatal is not None and fatal > (group[f"best_{need}"] or 0)
    more = f"a run needed more than {kind.formatted(fatal or 0)}, and none has shown how much"
    if runs < MIN_RUNS or (unmet and "memory" in kind.field):
        return _Evidence(None, None, more if unmet else None)
    if kind.field != "wallclock_limit" and group["hosts"] > 1:
        return _Evidence(None, None, "its hosts may need unequal parts of it")
    if unmet:
        return _Evidence(used, None, more)
    if kind.field == "cpu_limit" and group["untimed"]:
        return _Evidence(used, None, f"that of {group['untimed']} of its {runs} runs is not exact")
    if kind.field == "virtual_memory_limit":
        sampled = used if group["watched"] or of_killed else None
        return _Evidence(sampled, None, "its peak is only sampled, and may have been missed")
    if kind.field != "memory_limit":
        return _Evidence(used, used)
    if group["bounded"] < runs:
        missed = f"{runs - group['bounded']} of its {runs} runs"
        return _Evidence(used, None, f"the peak of {missed} may have been missed")
    if (used or 0) > group["ceiling"]:
        return _Evidence(used, None, "the peak of its largest run may have been missed")
    return _Evidence(used, group["ceiling"])


def _advice(
    kind: Kind, evidence: _Evidence, asked: float | None, margin: float, forms: list[DirectiveForm]
) -> tuple[float | None, int | None, str | None]:
    """Return the need, the suggested limit, and any reason worth giving for suggesting none."""
    used, ceiling, doubt = evidence
    most = most_granted(forms)

    def with_margin(need: float) -> int:
        return kind.with_margin(need, margin, forms)

    def frees_enough(need: float) -> bool:
        return asked is None or with_margin(need) <= WORTHWHILE * asked

    # A tight limit is raised on known use, except for memory with no ceiling: that limit may be
    # only planned and not enforced, so a missed peak could be far above it.
    tight = used is not None and asked is not None and used >= TIGHT * asked
    if tight and ceiling is None and kind.field == "memory_limit":
        return None, None, doubt
    need = known_max(used, ceiling)
    if need is None or not (tight or (ceiling is not None and frees_enough(ceiling))):
        if ceiling is not None and frees_enough(used or 0):
            doubt = "its peak cannot be told from page cache, short processes or others' huge pages"
        # Doubt does not matter where even the known need would free too little.
        return ceiling, None, doubt if frees_enough(used or 0) else None
    if with_margin(need) > most:
        return need, None, f"the scheduler would not grant over {kind.formatted(most)}"
    return need, with_margin(need), None
