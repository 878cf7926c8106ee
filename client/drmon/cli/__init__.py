"""The `drmon` command. Each subcommand is imported only when it is used."""

import importlib
from typing import Any

import click

from drmon_bus.errors import FatalError
from drmon_schemas import __version__


class LazyGroup(click.Group):
    """Its commands are given as `module:attribute`, within this package."""

    def __init__(self, *args: Any, lazy: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lazy)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy:
            return None
        module, attribute = self._lazy[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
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
        "up": "up:up",
        "run": "run:run",
        "jobs": "jobs:jobs",
        "job": "job:job",
        "machines": "machines:machines",
        "reservations": "reservations:reservations",
        "watch": "watch:watch",
        "wait": "wait:wait",
        "report": "report:report",
        "web": "web:web",
        "caps": "caps:caps",
        "completion": "completion:completion",
        "decode": "decode:decode",
        "setup": "setup:setup",
        "doctor": "doctor:doctor",
        "backup": "backup:backup",
        "retire": "retire:retire",
        "simulate": "simulate:simulate",
        "daemon": "daemon:daemon",
        "agent": "agent:agent",
    },
)
@click.version_option(__version__, prog_name="drmon")
def main() -> None:
    """Watch the jobs of a batch cluster. To try it out: drmon up --demo"""
