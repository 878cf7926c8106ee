"""`drmon up`, `drmon daemon`, `drmon agent scheduler` and `drmon simulate`."""

import logging

import click

from drmon.cli.options import with_settings
from drmon.simulate.settings import SimulateSettings
from drmon_bus.config.settings import DaemonSettings, SchedulerSettings, UpSettings
from drmon_bus.errors import FatalError


@click.command()
@click.option("--demo", is_flag=True, help="Also run a few small local jobs to look at.")
@with_settings(UpSettings)
def up(settings: UpSettings, demo: bool) -> None:
    """Run all of drmon on this machine, until Ctrl-C."""
    from drmon_bus.service import lifecycle
    from drmon_daemon.gc_tuning import gc_paused

    with gc_paused():
        from drmon.standalone.service import serve

    lifecycle.run(lambda life: serve(settings, life, demo=demo), logging.WARNING)


@click.command()
@with_settings(DaemonSettings)
def daemon(settings: DaemonSettings) -> None:
    """Run the daemon: job states, /metrics and the API."""
    from drmon_bus.service import lifecycle
    from drmon_daemon.gc_tuning import gc_paused

    with gc_paused():
        from drmon_daemon.service import serve

    lifecycle.run(lambda life: serve(settings, life))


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
    lifecycle.run(lambda life: serve(settings, system.name, system.scheduler, system.books, life))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the totals as JSON.")
@with_settings(SimulateSettings)
def simulate(settings: SimulateSettings, as_json: bool) -> None:
    """Send a made-up cluster's reports, to size a daemon or to try the dashboards."""
    from drmon.simulate.service import Simulation
    from drmon_bus.service import lifecycle
    from drmon_schemas.codec import encode

    async def main(life: lifecycle.Lifecycle) -> None:
        totals = await Simulation(settings, life).run()
        click.echo(encode(totals) if as_json else "\n".join(totals.lines()))
        if totals.records_unconfirmed:
            raise FatalError(f"the daemon did not confirm {totals.records_unconfirmed} records")

    lifecycle.run(main)


# `simulate` inherits --state-dir from the services' settings, but keeps no state.
for _option in simulate.params:
    if isinstance(_option, click.Option) and _option.name == "state_dir":
        _option.hidden = True
