"""`drmon report`."""

from collections.abc import Sequence
from typing import get_args

import click

from drmon.api.connection import PAGE_SIZE, Api, Parameter
from drmon.api.reports import GROUPINGS, MAX_ROWS, PERIODS, get_report, period_of, range_zone
from drmon.api.wording import get_wording
from drmon.cli import completion
from drmon.cli.filters import Filters, no_match_hints, parameters, with_filters
from drmon.cli.query import Format, with_api
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.export import report_columns, to_csv
from drmon.display.report.page import SECTIONS, caveats, report_page, usual_sections, zone_remarks
from drmon_schemas.consumption import Ranking

TABLE_ROWS = 30
_SHOWN = (*SECTIONS, "all")
#: The batch systems' and sreport's words for the same things.
_SYNONYMS = {
    "user": "owner",
    "partition": "queue",
    "node": "machine",
    "host": "machine",
    "utilization": "utilisation",
}


def _choose(typed: str, choices: Sequence[str]) -> list[str]:
    """The words of a comma-separated list, each once."""
    words = [word.strip().lower() for word in typed.split(",")]
    for word in words:
        if _SYNONYMS.get(word, word) not in choices:
            raise click.BadParameter(f"{word!r} is none of {', '.join(choices)}")
    return list(dict.fromkeys(_SYNONYMS.get(word, word) for word in words))


def _sections(context: click.Context, flag: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    chosen = [name for text in typed for name in _choose(text, _SHOWN)]
    return list(SECTIONS) if "all" in chosen else chosen


def _groupings(context: click.Context, flag: click.Parameter, typed: str) -> list[str]:
    by = _choose(typed, GROUPINGS)
    if len(by) > 2 or sum(name in PERIODS for name in by) > 1:
        raise click.BadParameter("give one or two groupings, and at most one period")
    return by


@click.command()
@click.option(
    "--by",
    metavar="WHAT[,WHAT]",
    default="owner",
    callback=_groupings,
    shell_complete=completion.words(GROUPINGS),
    help=f"What a row stands for: one or two of {', '.join(GROUPINGS)}.  [default: owner]",
)
@click.option(
    "--since", metavar="TIME", help="The range's start.  [default: 30 days before its end]"
)
@click.option("--until", metavar="TIME", help="The range's end.  [default: now]")
@click.option(
    "--time-zone",
    metavar="ZONE",
    shell_complete=completion.time_zones,
    help="The zone of dates and periods, such as Europe/Berlin.  "
    "[default: the site's if rows are periods, else yours]",
)
@with_filters
@click.option(
    "--sort",
    type=click.Choice(get_args(Ranking), case_sensitive=False),
    metavar="FIGURE",
    default="slots",
    help="Rank by a use: slots, cpu, gpus, allocated-memory, billing; by wait or failures; or by a "
    "waste: idle-slots, idle-gpus, memory, time, defaults.  [default: slots]",
)
@click.option(
    "--show",
    metavar="TABLE,...",
    multiple=True,
    callback=_sections,
    shell_complete=completion.words(_SHOWN),
    help=f"The tables to print: {', '.join(SECTIONS)}, or all.",
)
@click.option(
    "--limit",
    "-n",
    metavar="N",
    type=click.IntRange(1, MAX_ROWS),
    help=f"The highest N rows, or the latest N periods.  [default: {TABLE_ROWS}; "
    f"{PAGE_SIZE} in JSON or CSV; {MAX_ROWS} with a period]",
)
@with_api(Format.JSON, Format.CSV)
def report(
    api: Api,
    by: list[str],
    since: str | None,
    until: str | None,
    time_zone: str | None,
    filters: Filters,
    sort: Ranking,
    show: list[str],
    limit: int | None,
    output: Format,
) -> None:
    """Sum up what jobs used, waited and wasted, and suggest limits.

    Only the part of a run that lies in the range counts. TIME is 2026-03 or 2026-03-02 (its first
    moment), '2026-03-02 14:30', today, yesterday, or how long ago, as in 90m, 12h or 7d.

    \b
    drmon report --by account,owner --since 2026-03 --until 2026-04
    drmon report --by month --account physics --since 2026-01 --show use,waits
    """
    zone = range_zone(api, by, time_zone)
    start, end = parse_range(since, until, zone)
    shown = show or usual_sections(by, sort)
    is_table = output is Format.TABLE
    suggests = "limits" in shown if is_table else output is Format.JSON
    query: dict[str, Parameter] = {
        "sort": sort,
        "timeZone": time_zone or None,
        **parameters(filters),
    }
    result = get_report(
        api,
        by,
        limit or (TABLE_ROWS if is_table and not period_of(by) else None),
        since=start,
        until=end,
        suggestions=None if suggests else "false",
        **query,
    )
    if output is Format.JSON:
        terminal.show_json(result)
    elif output is Format.CSV:
        terminal.show_bytes(to_csv(report_columns(result), result.items))
        terminal.remark(*caveats(result, zone))
    else:
        subtotals = []
        if by[1:] and result.items:
            # Sums of the rows would lack those past the limit, and count a job in several rows.
            query |= {"since": result.since, "until": result.until, "suggestions": "false"}
            subtotals = get_report(api, by[:1], MAX_ROWS, **query).items
        terminal.show(
            report_page(
                result,
                terminal.width(),
                filters,
                zone=zone,
                shown=shown,
                subtotals=subtotals,
                words=get_wording(api),
            )
        )
    if zone is None:
        terminal.remark(*zone_remarks(result))
    if not (result.total.jobs or result.total.ends):
        terminal.remark(*no_match_hints(filters))
