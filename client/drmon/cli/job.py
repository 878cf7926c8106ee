"""`drmon job`."""

import click

from drmon.api.connection import Api, UnavailableError
from drmon.api.findings import OldDaemonError, get_findings, running_tasks_with_findings
from drmon.api.job_ids import shown_id
from drmon.api.lookup import get_job, get_series
from drmon.api.wording import get_wording
from drmon.cli import completion
from drmon.cli.query import Format, with_api
from drmon.display import terminal
from drmon.display.export import TASK_COLUMNS, machinefile, to_csv
from drmon.display.job import Dossier, job_page
from drmon.display.tasks import by_host
from drmon.display.units import legend_for
from drmon_schemas.enums import PLACED
from drmon_schemas.jobs import JobInfo


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=completion.job_ids)
@click.option("--long", "-l", is_flag=True, help="Add its timeline, steps, requests and tasks.")
@with_api(Format.JSON, Format.CSV, Format.MACHINEFILE)
def job(api: Api, job_id: str, long: bool, output: Format, mpi: str) -> None:
    """Show one job: what happened, its findings, and its use against its request.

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
    else:
        _show_page(api, found, long)


def _show_page(api: Api, job: JobInfo, long: bool) -> None:
    findings, remarks = None, []
    try:
        findings = get_findings(api, job)
    except (OldDaemonError, UnavailableError) as error:
        remarks.append(f"No findings: {error}.")
    series = None if job.array else get_series(api, job)
    dossier = Dossier(
        job, get_wording(api, job), findings, series, running_tasks_with_findings(api, job)
    )
    lines = job_page(dossier, terminal.width(), long=long, blocks=terminal.has_unicode())
    terminal.show(lines)
    if job.array:
        remarks.append(f"`drmon jobs --all --array {job.job_id}` lists its tasks.")
    elif not long:
        remarks.append("--long adds its timeline, steps, requests and tasks.")
    terminal.remark(*legend_for(lines), *remarks)
