"""`drmon jobs`."""

import itertools
from collections.abc import Iterator
from http import HTTPStatus

import click

from drmon.api.connection import PAGE_SIZE, Api, Parameter, RefusedError
from drmon.api.wording import get_wording
from drmon.cli import completion
from drmon.cli.filters import Filters, no_match_hints, parameters, with_filters
from drmon.cli.query import Format, with_api
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.export import JOB_COLUMNS, to_csv
from drmon.display.jobs import job_table, row_has_floors, state_of
from drmon.display.units import legend
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.enums import TERMINATED, JobState
from drmon_schemas.jobs import JobInfo


@click.command()
@click.option("--all", "-a", "everything", is_flag=True, help="Include jobs that ended long ago.")
@click.option(
    "--recent",
    metavar="MINUTES",
    type=click.IntRange(0, 10**8),
    default=10,
    show_default=True,
    help="How long an ended job stays in the list.",
)
@click.option("--since", metavar="TIME", help="Only jobs that ended at or after this time.")
@click.option("--until", metavar="TIME", help="Only jobs that ended before this time.")
@click.option("--ran", is_flag=True, help="Take the jobs that ran in that range, ended or not.")
@with_filters
@click.option(
    "--state",
    "-s",
    "states",
    metavar="STATE,...",
    multiple=True,
    shell_complete=completion.states,
    help="Only in these.",
)
@click.option("--tasks", "-t", is_flag=True, help="List each array's tasks, not one row for it.")
@click.option("--long", "-l", is_flag=True, help="Add each job's account, project and QOS.")
@click.option("--limit", "-n", metavar="N", type=click.IntRange(1, 2**31), help="The newest N.")
@with_api(Format.JSON, Format.CSV, is_listing=True)
def jobs(
    api: Api,
    everything: bool,
    recent: int,
    since: str | None,
    until: str | None,
    ran: bool,
    filters: Filters,
    states: tuple[str, ...],
    tasks: bool,
    long: bool,
    limit: int | None,
    output: Format,
) -> None:
    """List unfinished and recently ended jobs.

    An array is one row of the table, unless you give --tasks or --array.

    TIME is 2026-03 or 2026-03-02 (its first moment), '2026-03-02 14:30', today, yesterday, or how
    long ago, as in 90m, 12h or 7d.
    """
    after, before = parse_range(since, until)
    if ran and after is None and before is None:
        raise click.UsageError("--ran needs --since or --until")
    history = everything or after is not None or before is not None
    event = "ran" if ran else "finished"
    names = [name for text in states for name in text.split(",")]
    query: dict[str, Parameter] = {
        **parameters(filters),
        "state": ",".join(map(_state, names)) or None,
        "endedWithin": None if history else recent * 60,
        f"{event}After": after,
        f"{event}Before": before,
        "tasks": None if output is Format.JSON else "false",
    }
    if output is Format.JSON:
        terminal.show_json(list(_listing(api, query, limit)))
        return
    if output is Format.CSV:
        terminal.show_bytes(to_csv(JOB_COLUMNS, _listing(api, query, limit)))
        return
    folded = None if tasks or "array" in filters else _folded_listing(api, query, limit)
    if rows := list(_listing(api, query, limit)) if folded is None else folded:
        _show_table(api, rows, history=history, long=long, folded=folded is not None)
    else:
        matching = " match" if filters or states or since or until else ""
        older = " --all adds those that ended a while ago."
        terminal.remark(f"No jobs{matching}.{'' if history else older}", *no_match_hints(filters))


def _listing(api: Api, query: dict[str, Parameter], limit: int | None) -> Iterator[JobInfo]:
    page_size = min(limit or PAGE_SIZE, PAGE_SIZE)
    return itertools.islice(api.items("jobs", Page[JobInfo], **query, limit=page_size), limit)


def _folded_listing(
    api: Api, query: dict[str, Parameter], limit: int | None
) -> list[JobInfo] | None:
    """With each array as one item. None if the daemon is too old for that."""
    try:
        return list(_listing(api, query | {"fold": "true"}, limit))
    except RefusedError as error:
        if error.status == HTTPStatus.BAD_REQUEST and "fold" in str(error):
            return None
        raise


def _show_table(api: Api, rows: list[JobInfo], *, history: bool, long: bool, folded: bool) -> None:
    rows = sorted(rows, key=lambda job: state_of(job) in TERMINATED)
    words, width = get_wording(api), terminal.width()
    terminal.show(job_table(rows, width, words, history=history, long=long, folded=folded))
    stale = any(job.stale for job in rows)
    terminal.remark(*legend(stale=stale, partial=any(map(row_has_floors, rows))))
    if folded and any(job.array for job in rows):
        terminal.remark("An array's row counts all its tasks. --tasks lists those that match.")


def _state(name: str) -> JobState:
    try:
        return JobState(name.strip().upper().replace("-", "_"))
    except ValueError:
        raise FatalError(f"--state: {name!r} is none of {', '.join(JobState)}") from None
