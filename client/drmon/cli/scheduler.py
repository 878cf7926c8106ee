"""`drmon agent scheduler`."""

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import SchedulerSettings


@click.command()
@with_settings(SchedulerSettings)
def scheduler(settings: SchedulerSettings) -> None:
    """Report the batch system's jobs, hosts, queues and reservations."""
    from drmon_agents.scheduler.service import serve
    from drmon_bus.service import lifecycle

    lifecycle.run(lambda life: serve(settings, life))
