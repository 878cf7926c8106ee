"""`drmon daemon`."""

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import DaemonSettings


@click.command()
@with_settings(DaemonSettings)
def daemon(settings: DaemonSettings) -> None:
    """Run the daemon: job states, /metrics and the API."""
    from drmon_bus.service import lifecycle
    from drmon_daemon.service import serve

    lifecycle.run(lambda life: serve(settings, life))
