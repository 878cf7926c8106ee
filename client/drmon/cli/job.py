"""`drmon job`."""

import click

from drmon.api.connection import Api
from drmon.api.job_ids import shown_id
from drmon.api.lookup import get_job
from drmon.cli import completion
from drmon.cli.query import Format, with_api
from drmon.display import terminal
from drmon.display.export import TASK_COLUMNS, machinefile, to_csv
from drmon.display.job import array_page, job_page
from drmon.display.jobs import page_has_floors
from drmon.display.tasks import by_host
from drmon.display.units import legend
from drmon_schemas.enums import PLACED


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=completion.job_ids)
@with_api(Format.JSON, Format.CSV, Format.MACHINEFILE)
def job(api: Api, job_id: str, output: Format, mpi: str) -> None:
    """Show one job: its timeline, hosts, requests and usage.

    An array's id shows the whole array, with the numbers of failed and never-started tasks.

    --csv has a row for each of its tasks.
    """
    found = get_job(api, job_id)
    if output is Format.JSON:
        terminal.show_json(found)
    elif output is Format.CSV:
        terminal.show_bytes(to_csv(TASK_COLUMNS, by_host(found)))
        if found.floors:
            terminal.remark(f"These of the job's totals are floors: {', '.join(found.floors)}.")
    elif output is Format.MACHINEFILE:
        whose = f"the {found.job_state} job {shown_id(found)}"
        terminal.show(machinefile(found.allocated_machines, mpi, whose))
        if found.job_state not in PLACED:
            terminal.remark(f"The job is {found.job_state}: it no longer holds these hosts.")
        elif found.stale:
            terminal.remark("These are the last known hosts; no fresh report has come.")
    elif found.array:
        terminal.show(array_page(found, found.array, terminal.width()))
        terminal.remark(*legend(stale=found.stale))
    else:
        terminal.show(job_page(found, terminal.width()))
        stale = found.stale or any(task.stale for task in found.tasks)
        terminal.remark(*legend(stale=stale, partial=page_has_floors(found)))
