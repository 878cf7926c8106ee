"""The `drmon` command. Each subcommand is imported only when it is used."""

import importlib
import keyword
from typing import Any

import click

from drmon_bus.errors import FatalError
from drmon_schemas import __version__


class LazyGroup(click.Group):
    """Imports a command on first use. `lazy` maps its name to its module in this package."""

    def __init__(self, *args: Any, lazy: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lazy)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy:
            return None
        module = importlib.import_module(self._lazy[cmd_name], __name__)
        command: click.Command = getattr(module, cmd_name + "_" * keyword.iskeyword(cmd_name))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FatalError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    lazy={
        "up": ".services",
        "run": ".run",
        "jobs": ".jobs",
        "job": ".job",
        "why": ".why",
        "machines": ".resources",
        "reservations": ".resources",
        "watch": ".follow",
        "wait": ".follow",
        "report": ".report",
        "web": ".web",
        "caps": ".caps",
        "completion": ".completion",
        "decode": ".decode",
        "setup": ".setup",
        "doctor": ".admin",
        "import": ".importing",
        "export": ".export",
        "backup": ".backup",
        "retire": ".admin",
        "simulate": ".services",
        "daemon": ".services",
        "agent": ".",
    },
)
@click.version_option(__version__, prog_name="drmon")
def main() -> None:
    """Watch the jobs of a batch cluster. To try it out: drmon up --demo"""


# `host` has a module to itself, so that the agent on every compute node loads no other command.
@click.group(cls=LazyGroup, lazy={"host": ".host", "scheduler": ".services"})
def agent() -> None:
    """Run the agent for this host, or the one for the scheduler."""
