"""`drmon doctor accounting`."""

import asyncio
import math
import os
import shlex
from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace

from drmon.api.connection import Api
from drmon.cli.query import Format, with_api
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.table import escape_controls
from drmon.doctor.accounting.comparison import Question, compare
from drmon.doctor.accounting.ledger import read_ledger
from drmon.doctor.accounting.results import Comparison
from drmon.doctor.accounting.text import comparison_lines
from drmon.export.pages import history_pages
from drmon_agents.scheduler.books import Books, BooksError
from drmon_agents.systems.registry import SYSTEMS, find_system, named
from drmon_bus.config.loading import load
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.config.zones import parse_zone
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus

DAY = 86400.0


@click.command()
@click.option(
    "--since",
    metavar="TIME",
    help="The range's start.  [default: a day before its end, or all of FILE]",
)
@click.option("--until", metavar="TIME", help="The range's end.  [default: now]")
@click.option(
    "--scheduler",
    type=click.Choice(sorted(SYSTEMS), case_sensitive=False),
    help="The batch system, if not the one it finds. --file needs it.",
)
@click.option(
    "--file",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    help="Saved books, as drmon import takes them.",
)
@click.option(
    "--time-zone", metavar="AREA/CITY", help="The zone of FILE's times, if not this machine's."
)
@click.option("--partial", is_flag=True, help="FILE holds only some of the jobs.")
@with_api(Format.JSON, is_listing=True)
def accounting(
    api: Api,
    since: str | None,
    until: str | None,
    scheduler: str | None,
    file: Path | None,
    time_zone: str | None,
    partial: bool,
    output: Format,
) -> None:
    """Compare the jobs that ended in a range with the scheduler's own records, one by one.

    It lists what differs, gives both sides' totals, and changes nothing. It exits 1 if anything
    differs, or if the books cannot be read. TIME is 2026-03-02, '2026-03-02 14:30',
    yesterday, or how long ago, as in 12h or 7d.
    """
    if file is None and (time_zone or partial):
        raise click.UsageError("--time-zone and --partial are for --file")
    start, end = parse_range(since, until)
    config = click.get_current_context().params["config"]
    settings = load(SchedulerSettings, {"scheduler": scheduler}, config)
    system, books = _saved_books(settings, file, time_zone) if file else _own_books(settings)
    status = api.get("status", DaemonStatus)
    end = min(status.time, math.inf if end is None else end)
    if start is not None and start >= end:
        raise FatalError("--since is in the future")
    question = Question(
        system=system,
        since=(0.0 if file else max(0.0, end - DAY)) if start is None else start,
        until=end,
        saved=file is not None,
        partial=partial,
    )
    first, last = question.with_margin
    try:
        ledger = asyncio.run(read_ledger(books, (first, min(last, status.time))))
    except BooksError as error:
        raise FatalError(escape_controls(f"cannot read {file or 'the books'}: {error}")) from None
    pages = history_pages(api, None, finishedAfter=first, finishedBefore=last)
    result = compare(question, ledger, (job for page in pages for job in page.items), status)
    result = replace(result, mend=_import_command(result, file, time_zone, partial))
    if output is Format.JSON:
        terminal.show_json(result)
    else:
        terminal.show(comparison_lines(result))
    if result.differences or result.error:
        raise SystemExit(1)


def _saved_books(settings: SchedulerSettings, file: Path, zone: str | None) -> tuple[str, Books]:
    if not settings.scheduler:
        raise click.UsageError(f"--file needs --scheduler {'|'.join(sorted(SYSTEMS))}")
    try:
        books = named(settings.scheduler).saved_books(file, parse_zone((zone or "").strip()))
    except ValueError as error:
        raise FatalError(f"--time-zone: {error}") from None
    except BooksError as error:
        raise FatalError(escape_controls(f"cannot read {file}: {error}")) from None
    if books is None:
        raise FatalError(f"drmon cannot read saved books of {settings.scheduler}")
    return settings.scheduler, books


def _own_books(settings: SchedulerSettings) -> tuple[str, Books]:
    if (system := find_system(settings)) is None:
        raise FatalError(
            f"found no {settings.scheduler or 'batch system'} on this machine; run this on the "
            "scheduler agent's host, in the environment that the commands need, or give --file"
        )
    if (books := system.books(settings)) is None:
        raise FatalError(f"{system.name} has no records of past jobs that drmon can read")
    return system.name, books


def _import_command(
    result: Comparison, file: Path | None, zone: str | None, partial: bool
) -> str | None:
    if result.mend_since is None:
        return None
    since = datetime.fromtimestamp(max(0, result.mend_since - 1), UTC)
    words = ["drmon", "import", result.system, *([os.path.abspath(file)] if file else [])]
    words += ["--since", f"{since:%Y-%m-%dT%H:%M:%SZ}", *(["--time-zone", zone] if zone else [])]
    return shlex.join(words + ["--partial"] * partial)
