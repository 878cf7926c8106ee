"""`drmon up`."""

import logging

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import UpSettings


@click.command()
@click.option("--demo", is_flag=True, help="Also run a few small local jobs to look at.")
@with_settings(UpSettings)
def up(settings: UpSettings, demo: bool) -> None:
    """Run all of drmon on this machine, until Ctrl-C."""
    from drmon.standalone.service import serve
    from drmon_bus.service import lifecycle

    lifecycle.run(lambda life: serve(settings, life, demo=demo), logging.WARNING)
