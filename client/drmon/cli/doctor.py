"""`drmon doctor`."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import click

from drmon.cli.options import with_flags
from drmon.display import terminal
from drmon.display.table import as_text
from drmon_bus.config.settings import AgentSettings

_ROLES = ("daemon", "scheduler", "host")
_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@click.argument(
    "roles",
    metavar="[daemon|scheduler|host|client]...",
    nargs=-1,
    type=click.Choice([*_ROLES, "client"]),
)
@with_flags(AgentSettings)
def doctor(flags: Mapping[str, Any], config: str | None, roles: tuple[str, ...]) -> None:
    """Check that drmon's services can work on this machine, and say how to mend what cannot.

    It checks the services that are named, else those whose units are enabled, else all three. On
    a login host it checks the client. It exits 1 if a check fails.
    """
    from drmon.doctor.findings import Grade
    from drmon.doctor.roles import enabled_roles, examine, is_login_host

    # The findings say it all.
    logging.disable()
    needed = roles or enabled_roles() or (["client"] if is_login_host(flags, config) else [])

    async def report() -> bool:
        failed = False
        for role in needed or _ROLES:
            terminal.show([click.style(role, bold=True)])
            async for grade, check, text, cure in examine(role, flags, config, needed=bool(needed)):
                mark = click.style(f"{grade:4}", fg=_COLOURS.get(grade))
                lines = [f"  {mark}  {check:11}  {as_text(text)}"]
                terminal.show([*lines, f"{'':21}-> {as_text(cure)}"] if cure else lines)
                failed |= grade is Grade.FAIL
        return failed

    raise SystemExit(int(asyncio.run(report())))
