"""The report's tables of what jobs used, and of what they held but left idle."""

from collections.abc import Callable, Iterator

from drmon.display.report.rows import Columns, Rows
from drmon.display.table import Column, footnotes
from drmon.display.units import PARTIAL, hours, marked
from drmon_schemas.consumption import Consumption, Ranking
from drmon_schemas.units import UNKNOWN, counted, first_few

ESTIMATED = "~"
_GIB = 2**30
_JSON_NAMES = dict(
    zip(Consumption.__struct_fields__, Consumption.__struct_encode_fields__, strict=True)
)
#: For each figure that may lack some job's part, what is then not known.
_UNKNOWNS = {"gpuTime": "GPUs", "memoryTime": "memory", "billingTime": "billing"}


def _max_jobs_on_defaults(row: Consumption) -> int | None:
    certain = row.inherited_limit_jobs
    return None if certain is None else certain + (row.default_limit_jobs or 0)


#: For each kind of waste: its name in a title, and how to read it from a row.
WASTES: dict[Ranking, tuple[str, Callable[[Consumption], float | None]]] = {
    "idle-slots": ("idle {0.slot}-hours", lambda row: row.idle_slot_time),
    "idle-gpus": ("idle GPU-hours", lambda row: row.idle_gpu_time),
    "memory": ("unused memory", lambda row: row.unused_memory_time),
    "time": ("unused wallclock", lambda row: row.unused_wallclock_time),
    "defaults": ("jobs on default limits", _max_jobs_on_defaults),
}


def marked_hours(row: Consumption, name: str, *, is_cpu: bool = False, unit: int = 1) -> str:
    """The field `name`, in hours. Figures from CPU time may be estimates."""
    seconds = getattr(row, name)
    estimated = is_cpu and seconds is not None and bool(row.estimated_cpu_time)
    figure = hours(seconds and seconds / unit)
    return ESTIMATED * estimated + marked(figure, partial=_JSON_NAMES[name] in row.floors)


def _hours(
    title: str,
    name: str,
    *,
    is_cpu: bool = False,
    unit: int = 1,
    drop_order: int = 0,
    shown: bool = True,
) -> Column[Consumption]:
    return Column(
        title,
        lambda row: marked_hours(row, name, is_cpu=is_cpu, unit=unit),
        right=True,
        drop_order=drop_order,
        shown=shown,
    )


def use_table(rows: Rows) -> list[str]:
    report, total = rows.report, rows.report.total
    if not (total.jobs or total.reserved_slot_time):
        return []
    is_rated = any(row.normalized_cpu_time for row in report.items)

    held, used = f"{rows.words.slot.upper()}-H", "CPU-H"
    if rows.slots_are_cpus:
        held, used = "ALLOC CPU-H", "USED CPU-H"

    def order(sort: Ranking, usual: int) -> int:
        """The column that ranks the rows is never dropped."""
        return 0 if report.sort == sort else usual

    columns: Columns = [
        Column("JOBS", lambda row: f"{row.jobs:,}", right=True),
        _hours("RESERVED-H", "reserved_slot_time", shown=bool(total.reserved_slot_time)),
        _hours(held, "slot_time"),
        Column(
            "UNMEASURED",
            lambda row: hours(row.unmeasured_slot_time),
            right=True,
            drop_order=5,
            shown=bool(total.unmeasured_slot_time) and total.cpu_time is not None,
        ),
        _hours(used, "cpu_time", is_cpu=True, drop_order=order("cpu", 1)),
        _hours("HS06-H", "normalized_cpu_time", is_cpu=True, drop_order=6, shown=is_rated),
        _hours("GPU-H", "gpu_time", drop_order=order("gpus", 3 if total.gpu_time else 7)),
        _hours(
            "MEMORY GiB-H",
            "memory_time",
            unit=_GIB,
            drop_order=order("allocated-memory", 4),
            shown=total.memory_time is not None,
        ),
        _hours(
            "BILLING-H",
            "billing_time",
            drop_order=order("billing", 2),
            shown=bool(total.billing_time),
        ),
    ]
    return rows.table(columns) + footnotes(rows.width, *_use_notes(rows))


def _use_notes(rows: Rows) -> Iterator[str]:
    report, total = rows.report, rows.report.total
    if unrun := [row for row in report.items if row.ends and not row.jobs]:
        names = ["/".join(key or "(none)" for key in row.keys) for row in unrun]
        count = sum(sum(row.ends.values()) for row in unrun)
        yield f"No job ran for {first_few(names, 3)}, but {count:,} ended while waiting."
    if total.reserved_slot_time:
        yield (
            "RESERVED-H lacks any time before drmon first saw a reservation, or after it last did."
        )
    if total.jobs and total.cpu_time is None:
        yield "The CPU time of these jobs is not known."
    elif total.unmeasured_slot_time:
        yield (
            f"{PARTIAL} at least this much: the CPU time of {hours(total.unmeasured_slot_time)} "
            f"{rows.held_hours} is not wholly known. They count as neither busy nor idle."
        )
    floors = {key for row in (total, *report.items) for key in row.floors}
    if rows.splits_jobs and any(row.unknown_slot_jobs for row in report.items):
        host = rows.words.host
        yield f"{PARTIAL} at least this much: some jobs' parts on each {host} are not known."
    elif total.unknown_slot_jobs:
        yield (
            f"{PARTIAL} at least this much: no scheduler has given the {rows.words.slot}s of "
            f"{counted(total.unknown_slot_jobs, 'job')}, whose CPU time may not be whole either."
        )
    if lacking := [what for key, what in _UNKNOWNS.items() if key in floors]:
        yield f"{PARTIAL} at least this much: some jobs have no figure for {', '.join(lacking)}."
    if total.estimated_cpu_time:
        yield (
            f"{ESTIMATED} estimated in part: {hours(total.estimated_cpu_time)} CPU-hours are of "
            "runs that cross an end of the range, and were split evenly over their time."
        )
    elif any(row.estimated_cpu_time for row in report.items):
        yield f"{ESTIMATED} estimated in part: some runs' CPU time was split evenly between rows."


def _defaults(row: Consumption) -> str:
    certain, most = row.inherited_limit_jobs, _max_jobs_on_defaults(row)
    if certain is None:
        return UNKNOWN
    return f"{certain:,}" if most == certain else f"{certain:,} to {most:,}"


def waste_title(rows: Rows) -> str:
    name, _ = WASTES.get(rows.report.sort, WASTES["idle-slots"])
    name = name.format(rows.words)
    return f"Waste, ranked by {name}" if rows.is_ranked else f"Waste, {rows.title}"


def waste_table(rows: Rows) -> list[str]:
    report = rows.report
    if not report.total.jobs:
        return []
    columns: Columns = [
        _hours(f"IDLE {rows.words.slot.upper()}-H", "idle_slot_time", is_cpu=True),
        Column("IDLE GPU-H", lambda row: hours(row.idle_gpu_time), right=True, drop_order=2),
        _hours("MEMORY GiB-H", "unused_memory_time", unit=_GIB),
        Column("WALLCLOCK-H", lambda row: hours(row.unused_wallclock_time), right=True),
        Column("DEFAULTS", _defaults, right=True, drop_order=1),
    ]
    notes = [
        "IDLE: time suspended is left out, and so are threads that came with a whole core.",
        "MEMORY: set aside beyond each run's peak, of runs whose peak is exact.",
        f"WALLCLOCK: {rows.words.slot}-hours that runs had asked for and had left when they ended.",
        "DEFAULTS: jobs known to run on a default wallclock or memory.",
    ]
    if report.total.default_limit_jobs:
        notes[-1] += " The higher count adds those whose limit equals the default."
    items = report.items
    if rows.is_ranked:
        _, figure = WASTES.get(report.sort, WASTES["idle-slots"])
        ran = (row for row in items if row.jobs)
        items = sorted(ran, key=lambda row: (figure(row) is None, -(figure(row) or 0)))
        if report.omitted and report.sort not in WASTES:
            notes.append("Only the groups above are ranked; --sort idle-slots ranks all.")
    return rows.table(columns, items) + footnotes(rows.width, *notes)
