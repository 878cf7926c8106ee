"""`drmon agent scheduler`."""

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.errors import FatalError


@click.command()
@with_settings(SchedulerSettings)
def scheduler(settings: SchedulerSettings) -> None:
    """Report the batch system's jobs, hosts, queues and reservations."""
    from drmon_agents.scheduler.service import serve
    from drmon_agents.systems.registry import SYSTEMS, find_system
    from drmon_bus.service import lifecycle

    system = find_system(settings)
    if system is None:
        raise FatalError(
            f"found no batch system on this machine (looked for "
            f"{settings.scheduler or ', '.join(SYSTEMS)}); "
            "run the agent on a submit host, in the environment that its commands need"
        )
    lifecycle.run(lambda life: serve(settings, system.name, system.scheduler, life))
