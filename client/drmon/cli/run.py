"""`drmon run`."""

import click

from drmon.run.reporter import state_dirs
from drmon.run.wrapper import run_watched, warn
from drmon_bus.config.loading import load
from drmon_bus.config.settings import RunSettings
from drmon_bus.errors import FatalError


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="The job's name, if not the command's.")
@click.option(
    "--state-dir", metavar="DIR", help="The state directory of the host agent or of drmon up."
)
@click.option("--config", metavar="FILE", help="The settings file, if not the usual drmon.toml.")
@click.argument(
    "command",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    shell_complete=click.Path().shell_complete,
)
def run(
    name: str | None, state_dir: str | None, config: str | None, command: tuple[str, ...]
) -> None:
    """Run a command as a watched local job.

    The command gets this one's streams and signals, and its exit status is passed on. It runs
    even when no monitor is up.
    """
    try:
        settings, quiet = load(RunSettings, {"state_dir": state_dir}, config), False
    except FatalError as error:
        warn(f"{error}; running the command anyway")
        settings, quiet = RunSettings(state_dir=state_dir or ""), True
    run_watched(list(command), name, state_dirs(settings), quiet=quiet)
