"""Adds up the attempts' rows by group, clipped to a range of time."""

import math
import sqlite3
from array import array
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.model import Series
from drmon_schemas.consumption import Consumption
from drmon_schemas.enums import Total

#: The rows that a leader may see, or every row if the caller is not a leader.
IS_VISIBLE = """(:leader IS NULL OR owner = :leader
    OR account IN (SELECT value FROM json_each(:accounts))
    OR project IN (SELECT value FROM json_each(:accounts)))"""
#: The rows that a report covers. SQLite uses an index for each side of the OR.
IN_RANGE = f"""(finish IS NULL OR finish >= :since) AND start < :until
    AND (finish IS NULL OR finish > :since OR start = :since)
    AND (:owner IS NULL OR owner = :owner) AND {IS_VISIBLE}"""

# Some schedulers name no GPUs, so zero GPUs counts as known only if a recent job had some.
_NAMES_GPUS = """EXISTS (
    SELECT 1 FROM (SELECT gpus FROM spells ORDER BY number DESC LIMIT 100000) WHERE gpus
)"""

# The table `spells` has one AttemptRow for each attempt. Over only nulls, `sum` is null.
# The OFFSET keeps SQLite from merging the queries, which would call `cpu_share` for each use.
_QUERY = f"""
SELECT {{key}}, count(DISTINCT number), sum(slot_time),
    count(DISTINCT CASE WHEN slot_time IS NULL THEN number END),
    sum(cpu_time * coalesce(share, even)),
    sum(cpu_time * CASE WHEN share IS NULL THEN even ELSE 0.0 END),
    CASE WHEN count(normalized_cpu_time) = count(cpu_time)
        THEN sum(normalized_cpu_time * coalesce(share, even)) END,
    sum(CASE WHEN gpus OR (slots IS NOT NULL AND {_NAMES_GPUS}) THEN gpu_time END),
    sum(slot_time * NOT cpu_is_whole),
    sum(CASE WHEN cpu_is_whole THEN max(0.0, usable_time - cpu_time * coalesce(share, even)) END),
    sum(min(idle_gpu_time * even, gpu_time)),
    sum(CASE WHEN peak_is_exact THEN max(0.0, memory_asked - memory_need) * held END),
    sum(CASE WHEN finish <= :until THEN slots * max(0.0, wallclock_asked - wallclock_need) END),
    CASE WHEN count(inherited) THEN count(DISTINCT CASE WHEN inherited THEN number END) END,
    CASE WHEN count(inherited) THEN count(DISTINCT CASE WHEN equals_default THEN number END) END,
    min(cpu_is_whole), count(*) - count(gpus),
    max(memory_asked IS NULL OR NOT coalesce(peak_is_exact, 0))
FROM (
    SELECT *,
        CASE WHEN rates IS NULL THEN slots * held
            ELSE charged(rates, 'slots', :since, :until) END AS slot_time,
        CASE WHEN rates IS NULL THEN gpus * held
            ELSE charged(rates, 'gpus', :since, :until) END AS gpu_time,
        CASE WHEN rates IS NULL THEN slots * seen
            ELSE charged(rates, 'usable', :since, min(measured, :until)) END AS usable_time,
        coalesce(
            CASE WHEN rates IS NOT NULL THEN charged(rates, 'usable', :since, min(measured, :until))
                / charged(rates, 'usable', start, measured) END,
            CASE WHEN measured > start THEN seen / (measured - start) ELSE 1.0 END
        ) AS even,
        CASE WHEN start >= :since AND measured <= :until THEN 1.0 ELSE (
            SELECT cpu_share(body, attempt, cpu_time, :since, :until)
            FROM jobs WHERE jobs.number = clipped.number
        ) END AS share
    FROM (
        SELECT *, max(0.0, min(coalesce(finish, :until), :until) - max(start, :since)) AS held,
            max(0.0, min(measured, :until) - max(start, :since)) AS seen
        FROM spells WHERE {IN_RANGE}
    ) AS clipped LIMIT -1 OFFSET 0
) GROUP BY 1
"""
_FIELDS = Consumption.__struct_fields__


class _JobSeries(Struct):
    series: Series | None = None


_load_series = msgspec.json.Decoder(_JobSeries).decode


def _cpu_share(
    body: bytes, attempt: int, cpu_time: float | None, since: float, until: float
) -> float | None:
    """The part of an attempt's CPU time that lies in the range, if its series shows that."""
    series = _load_series(body).series
    if not (series and series.attempt == attempt and cpu_time):
        return None
    steps = array("f", series.cells)[::2]
    total = sum(steps)
    if math.isnan(total) or abs(total - cpu_time) > 0.05 * cpu_time:
        return None
    first, last = (since - series.start) / series.step, (until - series.start) / series.step
    inside = (max(0.0, min(last, i + 1) - max(first, i)) * used for i, used in enumerate(steps))
    return sum(inside) / total


def sums(db: sqlite3.Connection, column: str, params: dict[str, Any]) -> list[Consumption]:
    """`column` goes into the SQL as it is: a `Grouping`, or NULL for the total."""
    db.create_function("cpu_share", 5, _cpu_share, deterministic=True)
    return [_consumption(row) for row in db.execute(_QUERY.format(key=column), params)]


def _consumption(row: tuple[Any, ...]) -> Consumption:
    *figures, cpu_is_exact, unknown_gpus, unknown_peaks = row
    group = Consumption(
        **{n: _rounded(n, value) for n, value in zip(_FIELDS, figures, strict=False)}
    )
    is_floor = {
        Total.CPU_TIME: not cpu_is_exact and group.cpu_time is not None,
        Total.NORMALIZED_CPU_TIME: not cpu_is_exact and group.normalized_cpu_time is not None,
        "slotTime": group.unknown_slot_jobs and group.slot_time is not None,
        "idleSlotTime": not cpu_is_exact and group.idle_slot_time is not None,
        "unusedMemoryTime": unknown_peaks and group.unused_memory_time is not None,
        "gpuTime": unknown_gpus and group.gpu_time is not None,
    }
    return replace(group, floors=tuple(key for key in is_floor if is_floor[key]))


def no_jobs(key: str | None) -> Consumption:
    """A group with no jobs is known to have held nothing."""
    return Consumption(
        key=key,
        slot_time=0.0,
        gpu_time=0.0,
        unmeasured_slot_time=0.0,
        inherited_limit_jobs=0,
        default_limit_jobs=0,
    )


def _rounded(name: str, value: object) -> Any:
    if not isinstance(value, float):
        return value
    return round(value if name == "unused_memory_time" else min(value, MAX_SECONDS), 3)
