"""`drmon machines` and `drmon reservations`."""

import click

from drmon.api.connection import Api
from drmon.api.lookup import get_machine
from drmon.api.occupancy import find_jobs_on, find_ownerless_reservations
from drmon.api.wording import get_wording
from drmon.cli import completion
from drmon.cli.query import Format, with_api
from drmon.display import resources, terminal
from drmon.display.export import RESERVATION_COLUMNS, machine_columns, machinefile, to_csv
from drmon.display.table import sections
from drmon.display.units import capitalised, legend
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import MachineInfo, ReservationInfo


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=completion.machine_names)
@with_api(Format.JSON, Format.CSV, is_listing=True)
def machines(api: Api, names: tuple[str, ...], output: Format) -> None:
    """List the hosts, their slots, and the jobs, users and reservations that hold them.

    With names, it lists only those hosts, and then each job on them, and the processes there that
    belong to no job. The evidence against a host that makes jobs fail follows the list.

    TOPOLOGY is sockets x cores per socket x threads per core. SLOTS (or CPUS) and MEMORY are
    used/total, and ALLOCATED is the memory that the scheduler has set aside. Each of the
    RESERVATIONS is its id, its owner or whom it is for, and its used/reserved slots on that host.
    """
    named = [get_machine(api, name) for name in dict.fromkeys(map(str.strip, names))]
    found = named or list(api.items("machines", Page[MachineInfo]))
    if output is Format.JSON:
        terminal.show_json(found)
        return
    by_machine = find_jobs_on(api, found)
    if output is Format.CSV:
        terminal.show_bytes(to_csv(machine_columns(by_machine), found))
    elif found:
        ownerless = find_ownerless_reservations(api, found)
        width, words = terminal.width(), get_wording(api)
        terminal.show(resources.machine_table(found, width, by_machine, ownerless, words))
        jobs = [entry for machine in named for entry in by_machine[machine.name]]
        if jobs:
            terminal.show(["", *resources.machine_job_table(jobs, width, words)])
        if details := sections(
            ("Processes in no job", resources.stray_table(named, width, words)),
            (f"{capitalised(words.host)}s that make jobs fail", resources.suspicions(found, width)),
        ):
            terminal.show(details)
        stale = any(m.stale for m in found) or any(entry.job.stale for entry in jobs)
        terminal.remark(*legend(stale=stale), *resources.machine_advice(found, words))
    else:
        terminal.remark("No machines: no agent has reported to this daemon yet.")


@click.command()
@click.argument("wanted", metavar="[ID]", required=False, shell_complete=completion.reservation_ids)
@click.option("--all", "-a", "everything", is_flag=True, help="Include past reservations.")
@with_api(Format.JSON, Format.CSV, Format.MACHINEFILE, is_listing=True)
def reservations(api: Api, wanted: str | None, everything: bool, output: Format, mpi: str) -> None:
    """List reservations, with used/reserved slots on each host.

    SLOT-HOURS is used/reserved so far. With an id or a name, it shows only that one.
    """
    if output is Format.MACHINEFILE and wanted is None:
        raise click.UsageError("--machinefile needs a reservation's id")
    ended = "true" if everything else None
    found = list(api.items("reservations", Page[ReservationInfo], ended=ended))
    if wanted is not None:
        found = [_find_reservation(found, wanted.strip(), everything)]
    if output is Format.JSON:
        terminal.show_json(found)
    elif output is Format.CSV:
        terminal.show_bytes(to_csv(RESERVATION_COLUMNS, found))
    elif output is Format.MACHINEFILE:
        (one,) = found
        terminal.show(machinefile(one.reserved_machines, mpi, f"reservation {one.reservation_id}"))
        if one.reservation_state not in (None, ReservationState.RUNNING):
            terminal.remark(f"The reservation is {one.reservation_state}, not in force.")
        elif one.stale:
            terminal.remark("These are the last known hosts; no fresh report has come.")
    elif found:
        terminal.show(resources.reservation_table(found, terminal.width(), get_wording(api)))
        floors = any(map(resources.has_floors, found))
        terminal.remark(*legend(stale=any(r.stale for r in found), partial=floors))
    else:
        terminal.remark("No reservations." + ("" if everything else " --all adds past ones."))


def _find_reservation(
    found: list[ReservationInfo], wanted: str, everything: bool
) -> ReservationInfo:
    """Find by id, or else by name. The daemon lists a current reservation before past ones."""
    if by_id := next((each for each in found if each.reservation_id == wanted), None):
        return by_id
    named = [each for each in found if each.reservation_name == wanted]
    if len(named) > 1:
        ids = ", ".join(repr(each.reservation_id) for each in named)
        raise FatalError(f"several reservations are called {wanted!r}; give one of the ids {ids}")
    if not named:
        hint = "" if everything else "; --all looks among past ones too"
        raise FatalError(f"there is no reservation {wanted!r}{hint}")
    return named[0]
