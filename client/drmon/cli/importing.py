"""`drmon import`."""

import asyncio
import os
import socket
import time
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

import click

from drmon.cli.options import with_settings
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.table import escape_controls
from drmon_agents.systems.registry import SYSTEMS
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.config.zones import parse_zone
from drmon_bus.errors import FatalError
from drmon_schemas.units import counted

if TYPE_CHECKING:
    from drmon_agents.scheduler.books import Books

_TRACE = "swf"
#: The last time that a message can hold.
_END_OF_TIME = 2e11
_AGAIN = "the same command goes on from there"


@click.command("import")
@click.argument("system", type=click.Choice([*sorted(SYSTEMS), _TRACE], case_sensitive=False))
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--since", metavar="TIME", help="Only jobs that ended after this time.")
@click.option("--until", metavar="TIME", help="Only jobs that ended before this time.")
@click.option(
    "--time-zone", metavar="AREA/CITY", help="The zone of FILE's times, if not this machine's."
)
@click.option(
    "--partial", is_flag=True, help="FILE holds only some of the jobs, so gaps stay in the report."
)
@with_settings(SchedulerSettings)
def import_(
    settings: SchedulerSettings,
    system: str,
    file: Path | None,
    since: str | None,
    until: str | None,
    time_zone: str | None,
    partial: bool,
) -> None:
    """Add past jobs to the history, from the scheduler's books or from a saved FILE.

    FILE is the output of `sacct --parsable2` or of `condor_history -long`, a Grid Engine
    accounting file, or a trace in the Standard Workload Format. This needs the scheduler agent's
    broker login. Importing twice doubles nothing.
    """
    from drmon.importing.checkpoint import Checkpoint
    from drmon.importing.progress import meter
    from drmon.importing.transfer import FIRST_PATIENCE, Source, Transfer
    from drmon_agents.delivery.history import HistoryError, HistorySender, StoreChangedError
    from drmon_agents.scheduler.books import BooksError
    from drmon_agents.scheduler.sanitising import sanitised

    start, end = parse_range(since, until)
    span = start or 0.0, (_END_OF_TIME if file else time.time()) if end is None else end
    name = settings.name or socket.gethostname()
    options = settings.cluster, system, file and os.path.realpath(file), since, until, time_zone
    checkpoint = Checkpoint(settings.state_path, (*options, partial))
    books = _books(settings, system, file, _zone(time_zone, file))
    source = Source(books=books, span=span, saved=file is not None, partial=partial)
    sender = HistorySender(settings, name, sanitised, FIRST_PATIENCE)
    try:
        with meter() as shown:
            transfer = Transfer(source, sender, checkpoint, shown)
            asyncio.run(transfer.run())
    except BooksError as error:
        if sender.store_id:
            terminal.show(transfer.summary())
        named = file is None or str(file) in str(error)
        raise FatalError(escape_controls(f"{error}" if named else f"{file}: {error}")) from None
    except StoreChangedError as error:
        raise FatalError(f"{error}; run the import again") from None
    except HistoryError as error:
        stage = f"the import stopped, and {_AGAIN}" if sender.store_id else "cannot import"
        raise FatalError(f"{stage}: {error}") from None
    except KeyboardInterrupt:
        terminal.remark(f"The import was stopped; {_AGAIN}.")
        raise SystemExit(130) from None
    terminal.show(transfer.summary())
    if invalid := sender.tally.invalid:
        terminal.remark(*sender.tally.reasons)
        raise FatalError(f"{counted(invalid, 'job')} could not be imported")


def _zone(name: str | None, file: Path | None) -> tzinfo | None:
    if name and not file:
        raise FatalError("--time-zone is for the times in a FILE")
    try:
        return parse_zone((name or "").strip())
    except ValueError as error:
        raise FatalError(f"--time-zone: {error}") from None


def _books(
    settings: SchedulerSettings, system: str, file: Path | None, zone: tzinfo | None
) -> "Books":
    from drmon_agents.systems.swf import Trace

    if file and system == _TRACE:
        return Trace(file)
    if file:
        books = SYSTEMS[system].saved_books(file, zone)
    elif system == _TRACE:
        raise FatalError("name the trace's FILE")
    elif SYSTEMS[system].has_commands():
        books = SYSTEMS[system].books(settings)
    else:
        raise FatalError(
            f"found no {system} on this machine; import on the scheduler agent's host, in the "
            "environment that the scheduler's commands need, or name a saved FILE"
        )
    if books is None:
        raise FatalError(f"{system} has no records of past jobs that drmon can read")
    return books


# These come with the scheduler agent's settings, and mean nothing here.
for _option in import_.params:
    unused = "interval", "scheduler", "outbox_size", "show_arguments", "show_environment"
    if isinstance(_option, click.Option) and _option.name in unused:
        _option.hidden = True
