"""`drmon agent host`."""

import logging
from pathlib import Path

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import HostSettings


@click.command()
@with_settings(HostSettings)
@click.option("--once", is_flag=True, help="Print the machine and its tasks as JSON, and exit.")
@click.option(
    "--root",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="With --once, a directory that stands in for /.",
)
def host(settings: HostSettings, once: bool, root: Path | None) -> None:
    """Report this machine, and what each job's tasks use on it."""
    from drmon_agents.systems.registry import find_node

    if once:
        from drmon_agents.host.once import look_once
        from drmon_schemas.codec import encode

        logging.basicConfig(format="%(levelname)s %(message)s")
        root = root or Path("/")
        click.echo(encode(look_once(settings, find_node(settings, root), root), indent=True))
    elif root:
        raise click.UsageError("--root needs --once")
    else:
        from drmon_agents.host.kernel.priority import go_before_jobs
        from drmon_agents.host.service import serve
        from drmon_bus.service import lifecycle

        go_before_jobs()
        lifecycle.run(lambda life: serve(settings, find_node, life))
