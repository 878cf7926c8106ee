"""`drmon setup`."""

import sys
from pathlib import Path

import click

from drmon_bus.errors import FatalError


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
    from drmon.setup.installer import run
    from drmon.setup.server import set_up_server

    run(lambda installer: set_up_server(installer, names))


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
    from drmon.setup.installer import run
    from drmon.setup.node import make_bundles

    if from_scheduler and role != Role.COMPUTE:
        raise click.UsageError("--from-scheduler lists only compute nodes")
    run(lambda installer: make_bundles(installer, names, Role(role), output, from_scheduler))


@setup.command()
@click.argument("source", metavar="BUNDLE", type=click.Path(allow_dash=True))
@click.option("--name", metavar="NAME", help="This machine's name, if it cannot find that itself.")
def join(source: str, name: str | None) -> None:
    """On a node, install its bundle and start its service. `-` reads standard input."""
    from drmon.setup import bundle
    from drmon.setup.installer import run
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
    run(lambda installer: join(installer, found, name))


@setup.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """On the server, revoke nodes' certificates. A new bundle then has a new key."""
    from drmon.setup.installer import run
    from drmon.setup.node import remove_nodes

    run(lambda installer: remove_nodes(installer, names))
