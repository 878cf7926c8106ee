"""`drmon setup`."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from drmon_bus.errors import FatalError

if TYPE_CHECKING:
    from drmon.setup.installer import Installer


@click.group()
def setup() -> None:
    """Install a cluster with TLS and logins: server, then node, then join.

    Run them as root. Each can be run again, and keeps the files that you have edited.
    """


@setup.command()
@click.option(
    "--name",
    "names",
    metavar="HOST",
    multiple=True,
    help="A name or address by which nodes reach this server. Each is added to its certificates, "
    "and the first goes in new settings.  [default: this machine's host name]",
)
def server(names: tuple[str, ...]) -> None:
    """Make this machine the server: the CA, Mosquitto, the daemon and the scheduler agent."""
    from drmon.setup.server import set_up_server

    _run(lambda installer: set_up_server(installer, names))


@setup.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--from-scheduler", is_flag=True, help="Add every node that the scheduler lists.")
@click.option(
    "--role",
    type=click.Choice(["compute", "scheduler", "login", "nats"], case_sensitive=False),
    default="compute",
    show_default=True,
    help="What the machines run. A login bundle holds no secret, and serves any login host.",
)
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="Where to put the bundles.  [default: the working directory]",
)
def node(names: tuple[str, ...], from_scheduler: bool, role: str, output: Path) -> None:
    """On the server, make each node's bundle, NAME.tar.

    A NAME is the scheduler's name for a machine, or a host list such as 'node[001-200]'.
    """
    from drmon.setup.bundle import Role
    from drmon.setup.node import make_bundles

    if from_scheduler and role != Role.COMPUTE:
        raise click.UsageError("--from-scheduler lists only compute nodes")
    _run(lambda run: make_bundles(run, names, Role(role), output, from_scheduler=from_scheduler))


@setup.command()
@click.argument("source", metavar="BUNDLE", type=click.Path(allow_dash=True))
@click.option("--name", metavar="NAME", help="This machine's name, if it cannot find that itself.")
def join(source: str, name: str | None) -> None:
    """On a node, install its bundle and start its service. `-` reads standard input."""
    from drmon.setup import bundle
    from drmon.setup.join import join

    origin = "standard input" if source == "-" else source
    if source == "-" and sys.stdin.isatty():
        raise FatalError("standard input is a terminal; send the bundle with <, and ssh without -t")
    try:
        with click.open_file(source, "rb") as file:
            found = bundle.unpack(file.read(bundle.MAX_SIZE + 1), origin)
    except OSError as error:
        raise FatalError(f"cannot read {origin}: {error.strerror}") from None
    bundle.check_certificates(found, origin)
    _run(lambda installer: join(installer, found, name))


@setup.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """On the server, revoke nodes' certificates. A new bundle then has a new key."""
    from drmon.setup.node import remove_nodes

    _run(lambda installer: remove_nodes(installer, names))


def _run(command: "Callable[[Installer], list[str]]") -> None:
    from drmon.setup.installer import installing

    with installing(_echo) as installer:
        steps = command(installer)
    for step in steps:
        _echo(f"next: {step}")


def _echo(line: str) -> None:
    """Ignore a closed pipe, so that piping to `head` cannot stop a setup half way."""
    with contextlib.suppress(BrokenPipeError):
        click.echo(line)
