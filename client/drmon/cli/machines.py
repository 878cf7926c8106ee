"""`drmon machines`."""

import click

from drmon.api.connection import Api
from drmon.api.lookup import get_machine
from drmon.api.occupants import find_holders, find_ownerless
from drmon.cli import suggestions
from drmon.cli.query import Form, with_api
from drmon.display import terminal
from drmon.display.csv_columns import machine_columns
from drmon.display.resources import holder_table, machine_advice, machine_table
from drmon.display.spreadsheet import sheet
from drmon.display.units import legend
from drmon_schemas.api import Page
from drmon_schemas.resources import MachineInfo


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=suggestions.machine_names)
@with_api(Form.JSON, Form.CSV, lists=True)
def machines(api: Api, names: tuple[str, ...], form: Form) -> None:
    """List the hosts, their slots, and the jobs, users and reservations that hold them.

    With names, it lists only those hosts, and then each job on them.

    TOPOLOGY is sockets x cores per socket x threads per core. SLOTS is used/total. Each of the
    RESERVATIONS is its id, its owner or whom it is for, and its used/reserved slots on that host.
    """
    named = [get_machine(api, name) for name in dict.fromkeys(map(str.strip, names))]
    found = named or list(api.items("machines", Page[MachineInfo]))
    if form is Form.JSON:
        terminal.show_json(found)
        return
    holders = find_holders(api, found)
    if form is Form.CSV:
        terminal.show_bytes(sheet(machine_columns(holders), found))
    elif found:
        terminal.show(machine_table(found, terminal.width(), holders, find_ownerless(api, found)))
        jobs = [holder for machine in named for holder in holders[machine.name]]
        if jobs:
            terminal.show(["", *holder_table(jobs, terminal.width())])
        stale = any(m.stale for m in found) or any(holder.job.stale for holder in jobs)
        terminal.remark(*legend(stale=stale), *machine_advice(found))
    else:
        terminal.remark("No machines: no agent has reported to this daemon yet.")
