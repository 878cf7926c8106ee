"""Shared by the commands that query the daemon: flags, output formats and Ctrl-C handling."""

import functools
import gc
import signal
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import click

from drmon.api.connection import Api
from drmon.api.lookup import UnknownJobError
from drmon.cli import completion
from drmon.cli.options import Decorator, with_settings
from drmon.display import terminal
from drmon.display.export import MPI_FORMATS
from drmon.display.table import escape_controls
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus

_CUT_OFF = "The daemon is cut off from its broker, so this may be out of date."


class Format(Enum):
    """An output format. Each but TABLE has a flag of the same name, whose help is the value."""

    TABLE = ""
    JSON = "Print JSON."
    CSV = "Print CSV, in seconds and bytes."
    MACHINEFILE = "Print its hosts and slots for mpiexec."


with_owner: Decorator = click.option(
    "--owner",
    "-u",
    metavar="USER",
    shell_complete=completion.owners,
    help="Only this user's jobs.",
)


def with_api(*formats: Format, is_listing: bool = False) -> Decorator:
    """Add the connection and format flags to a query command.

    The command gets an `Api` as its first argument, the chosen format as `output`, and `mpi` if it
    can print a machine file. With `is_listing`, a table is followed by remarks on what the caller
    is not allowed to see.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def connected(settings: ClientSettings, **options: Any) -> None:
            # Die of Ctrl-C: there is nothing to clean up, and a shell stops its loop only for a
            # child that died of the signal.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            # Without this, garbage collection at exit takes a tenth of the run.
            gc.freeze()
            output = _chosen_format(formats, options)
            api = Api.from_settings(settings)
            try:
                command(api, output=output, **options)
            except UnknownJobError as error:
                if remarks := list(_visibility_remarks(api)):
                    raise UnknownJobError(" ".join([f"{error}.", *remarks])) from None
                raise
            if is_listing and output is Format.TABLE:
                terminal.remark(*_visibility_remarks(api))
            if api.is_cut_off_from_broker():
                terminal.remark(_CUT_OFF)

        flagged: Callable[..., None] = connected
        if Format.MACHINEFILE in formats:
            flagged = click.option(
                "--mpi",
                type=click.Choice(list(MPI_FORMATS), case_sensitive=False),
                help="The machine file's form: HOST:N, the default, or HOST slots=N.",
            )(flagged)
        for output in reversed(formats):
            flagged = click.option(_flag(output), is_flag=True, help=output.value)(flagged)
        return with_settings(ClientSettings)(flagged)

    return decorate


def _flag(output: Format) -> str:
    return f"--{output.name.lower()}"


def _chosen_format(formats: tuple[Format, ...], options: dict[str, Any]) -> Format:
    """The format that the flags select. The flags are removed from `options`."""
    if Format.MACHINEFILE in formats:
        options["machinefile"] |= options["mpi"] is not None
        options["mpi"] = options["mpi"] or "mpich"
    given = [output for output in formats if options.pop(output.name.lower())]
    if len(given) > 1:
        raise click.UsageError(f"choose one of {' and '.join(map(_flag, given))}")
    return given[0] if given else Format.TABLE


def _visibility_remarks(api: Api) -> Iterator[str]:
    """Say what the caller cannot see, so that a hidden job is not taken to be absent."""
    try:
        status = api.get("status", DaemonStatus)
    except FatalError:
        return
    if status.viewer is not None:
        accounts = escape_controls(", ".join(status.viewer_accounts))
        also = f", and the jobs of {accounts}" if accounts else ""
        until = ", until the scheduler agent has polled" if status.viewer_pending else ""
        yield f"You see only your own jobs and reservations{also}{until}."
    if any(scheduler.restricted for scheduler in status.schedulers):
        yield "The scheduler hides things from drmon's own agent, so some may be missing."
