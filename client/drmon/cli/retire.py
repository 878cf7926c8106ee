"""`drmon retire`."""

import asyncio
import contextlib
import secrets

import click

from drmon.cli import suggestions
from drmon.cli.options import with_settings
from drmon_bus.config.settings import RetireSettings
from drmon_bus.errors import FatalError

#: How long the broker, and then the daemon, may take to answer.
PATIENCE = 5.0


@click.command()
@click.argument("host", shell_complete=suggestions.machine_names)
@with_settings(RetireSettings)
def retire(settings: RetireSettings, host: str) -> None:
    """Make the daemon forget a dead host. It needs the daemon's broker login."""
    if not 0 < len(host) <= 255 or host.encode(errors="replace").decode() != host:
        raise FatalError(f"{host!r} cannot be a machine's name")
    if failure := asyncio.run(_ask(settings, host)):
        raise FatalError(f"cannot retire {host}: {failure}")
    click.echo(f"retired {host}")


async def _ask(settings: RetireSettings, host: str) -> str | None:
    """Why it failed."""
    from drmon_bus.mqtt.access import DAEMON_LOGIN, Access
    from drmon_bus.mqtt.link import Link, Message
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
    # The link's complaints go into the one line of the error.
    link = Link(access, subscriptions=[topics.daemon_retired], on_message=receive, quiet=True)
    async with link.open():
        await wait_any(link.connected, timeout=PATIENCE)
        if not await link.publish(Message(topics.daemon_retire, encode(request))):
            causes = "; ".join(f"{broker}: {why}" for broker, why in link.complaints.items())
            return f"the broker cannot be reached ({causes or 'it does not answer'})"
        await wait_any(answered, timeout=PATIENCE)
    return failure
