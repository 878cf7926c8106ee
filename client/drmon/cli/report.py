"""`drmon report`."""

from typing import get_args

import click

from drmon.api.connection import PAGE_SIZE, Api
from drmon.api.lookup import get_report
from drmon.cli.query import Format, with_api, with_owner
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.export import CONSUMPTION_COLUMNS, to_csv
from drmon.display.report import caveats, report_page
from drmon_schemas.consumption import Grouping, Ranking

TABLE_ROWS = 30


@click.command()
@click.option(
    "--by",
    type=click.Choice(get_args(Grouping), case_sensitive=False),
    default="owner",
    help="What a row stands for.  [default: owner]",
)
@click.option(
    "--since", metavar="TIME", help="The range's start.  [default: 30 days before its end]"
)
@click.option("--until", metavar="TIME", help="The range's end.  [default: now]")
@with_owner
@click.option(
    "--sort",
    type=click.Choice(get_args(Ranking), case_sensitive=False),
    default="slots",
    help="Rank by a use, or by a waste: the last five.  [default: slots]",
)
@click.option(
    "--limit",
    "-n",
    metavar="N",
    type=click.IntRange(1, PAGE_SIZE),
    help=f"The first N rows.  [default: {TABLE_ROWS}; {PAGE_SIZE} in JSON or CSV]",
)
@with_api(Format.JSON, Format.CSV)
def report(
    api: Api,
    by: str,
    since: str | None,
    until: str | None,
    owner: str | None,
    sort: str,
    limit: int | None,
    output: Format,
) -> None:
    """Sum up what jobs used and wasted, and suggest limits.

    Only the part of a run that lies in the range counts. TIME is 2026-03-02 (its first moment),
    '2026-03-02 14:30', today, yesterday, or how long ago, as in 90m, 12h or 7d.
    """
    rows = limit or (TABLE_ROWS if output is Format.TABLE else None)
    start, end = parse_range(since, until)
    result = get_report(api, rows, by=by, since=start, until=end, owner=owner, sort=sort)
    if output is Format.JSON:
        terminal.show_json(result)
    elif output is Format.CSV:
        terminal.show_bytes(to_csv(CONSUMPTION_COLUMNS, result.items))
        terminal.remark(*caveats(result))
    else:
        terminal.show(report_page(result, terminal.width(), owner))
