"""What the commands that read from the daemon share: flags, forms of output and a quiet Ctrl-C."""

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
from drmon.display.export import FORMS
from drmon.display.table import as_text
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus


class Form(Enum):
    """Each but the first has a flag of its name, with this help."""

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


def with_api(*forms: Form, lists: bool = False) -> Decorator:
    """Pass an `Api` as the first argument, `form`, and `mpi` where it can print a machine file.

    The table of a command that `lists` is followed by what the caller may not see.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def connected(settings: ClientSettings, **options: Any) -> None:
            # There is nothing to tidy up, and dying of the signal stops a shell's loop too.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            # Or the exit spends a tenth of the run looking for garbage among the modules.
            gc.freeze()
            form = _chosen(forms, options)
            api = Api.from_settings(settings)
            try:
                command(api, form=form, **options)
            except UnknownJobError as error:
                if unseen := list(_unseen(api)):
                    raise UnknownJobError(" ".join([f"{error}.", *unseen])) from None
                raise
            if lists and form is Form.TABLE:
                terminal.remark(*_unseen(api))
            if api.is_cut_off():
                click.echo(
                    "The daemon is cut off from its broker, so this may be out of date.", err=True
                )

        flagged: Callable[..., None] = connected
        if Form.MACHINEFILE in forms:
            flagged = click.option(
                "--mpi",
                type=click.Choice(list(FORMS), case_sensitive=False),
                help="The machine file's form: HOST:N, the default, or HOST slots=N.",
            )(flagged)
        for form in reversed(forms):
            flagged = click.option(_flag(form), is_flag=True, help=form.value)(flagged)
        return with_settings(ClientSettings)(flagged)

    return decorate


def _flag(form: Form) -> str:
    return f"--{form.name.lower()}"


def _chosen(forms: tuple[Form, ...], options: dict[str, Any]) -> Form:
    """Takes the forms' flags out of `options`."""
    if Form.MACHINEFILE in forms:
        options["machinefile"] |= options["mpi"] is not None
        options["mpi"] = options["mpi"] or "mpich"
    given = [form for form in forms if options.pop(form.name.lower())]
    if len(given) > 1:
        raise click.UsageError(f"choose one of {' and '.join(map(_flag, given))}")
    return given[0] if given else Form.TABLE


def _unseen(api: Api) -> Iterator[str]:
    try:
        status = api.get("status", DaemonStatus)
    except FatalError:
        return
    if status.viewer is not None:
        led = as_text(", ".join(status.viewer_accounts))
        also = f", and the jobs of {led}" if led else ""
        until = ", until the scheduler agent has polled" if status.viewer_pending else ""
        yield f"You see only your own jobs and reservations{also}{until}."
    if any(scheduler.restricted for scheduler in status.schedulers):
        yield "The scheduler hides things from drmon's own agent, so some may be missing."
