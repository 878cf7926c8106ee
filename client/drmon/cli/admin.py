"""`drmon doctor` and `drmon retire`."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Mapping
from typing import Any

import click

from drmon.cli import completion
from drmon.cli.options import with_flags, with_settings
from drmon.display import terminal
from drmon.display.table import escape_controls
from drmon_bus.config.settings import AgentSettings, RetireSettings
from drmon_bus.errors import FatalError

_ROLES = ("daemon", "scheduler", "host")
_ACCOUNTING = "accounting"
_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}
#: How long the broker, and then the daemon, may take to answer.
REPLY_TIMEOUT = 5.0


class _Doctor(click.Command):
    """Takes roles as its arguments, so it cannot be a group. Its one subcommand must come first."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args[:1] != [_ACCOUNTING]:
            return super().make_context(info_name, args, parent, **extra)
        from drmon.cli.accounting import accounting

        return accounting.make_context(f"{info_name} {_ACCOUNTING}", args[1:], parent, **extra)


@click.command(cls=_Doctor)
@click.argument(
    "roles",
    metavar="[daemon|scheduler|host|client]...",
    nargs=-1,
    type=click.Choice([*_ROLES, "client", _ACCOUNTING]),
)
@with_flags(AgentSettings)
def doctor(flags: Mapping[str, Any], config: str | None, roles: tuple[str, ...]) -> None:
    """Check that drmon's services can work on this machine, and say how to mend what cannot.

    It checks the services that are named, else those whose units are enabled, else all three. On
    a login host it checks the client. It exits 1 if a check fails.

    `drmon doctor accounting` compares drmon's history with the scheduler's own records instead.
    """
    if _ACCOUNTING in roles:
        raise click.UsageError("put `accounting` straight after `doctor`, and name no role with it")
    from drmon.doctor.findings import Grade
    from drmon.doctor.roles import enabled_roles, is_login_host, run_checks

    # The findings report every problem, so log messages would only repeat them.
    logging.disable()
    expected = roles or enabled_roles() or (["client"] if is_login_host(flags, config) else [])

    async def report() -> bool:
        failed = False
        for role in expected or _ROLES:
            terminal.show([click.style(role, bold=True)])
            async for grade, check, text, fix in run_checks(
                role, flags, config, expected=bool(expected)
            ):
                label = click.style(f"{grade:4}", fg=_COLOURS.get(grade))
                lines = [f"  {label}  {check:11}  {escape_controls(text)}"]
                terminal.show([*lines, f"{'':21}-> {escape_controls(fix)}"] if fix else lines)
                failed |= grade is Grade.FAIL
        return failed

    raise SystemExit(int(asyncio.run(report())))


@click.command()
@click.argument("host", shell_complete=completion.machine_names)
@with_settings(RetireSettings)
def retire(settings: RetireSettings, host: str) -> None:
    """Make the daemon forget a dead host. It needs the daemon's broker login."""
    if not 0 < len(host) <= 255 or host.encode(errors="replace").decode() != host:
        raise FatalError(f"{host!r} cannot be a machine's name")
    if failure := asyncio.run(_request_retirement(settings, host)):
        raise FatalError(f"cannot retire {host}: {failure}")
    click.echo(f"retired {host}")


async def _request_retirement(settings: RetireSettings, host: str) -> str | None:
    """Ask the daemon over MQTT to retire the host. Returns the reason if that fails."""
    from drmon_bus.mqtt.access import DAEMON_LOGIN, Access
    from drmon_bus.mqtt.connection import Message
    from drmon_bus.mqtt.link import Link
    from drmon_bus.service.lifecycle import wait_any
    from drmon_schemas.codec import InvalidMessageError, decode, encode
    from drmon_schemas.delivery import Retirement
    from drmon_schemas.topics import Topics

    topics, request = Topics(settings.cluster), Retirement(request=secrets.token_hex(8), host=host)
    answered = asyncio.Event()
    failure: str | None = (
        f"no daemon of the cluster {settings.cluster!r} answered; "
        "check that one runs, and that this is the daemon's login"
    )

    def receive(message: Message) -> None:
        nonlocal failure
        with contextlib.suppress(InvalidMessageError):
            answer = decode(message.payload, Retirement)
            if answer.request == request.request:
                failure = answer.refusal
                answered.set()

    access = Access.of(settings, DAEMON_LOGIN)
    # The link is quiet, because its errors go into this command's one-line message.
    link = Link(access, subscriptions=[topics.daemon_retired], on_message=receive, quiet=True)
    async with link.open():
        await wait_any(link.connected, timeout=REPLY_TIMEOUT)
        if not await link.publish(Message(topics.daemon_retire, encode(request))):
            causes = "; ".join(f"{broker}: {why}" for broker, why in link.failures.items())
            return f"the broker cannot be reached ({causes or 'it does not answer'})"
        await wait_any(answered, timeout=REPLY_TIMEOUT)
    return failure
