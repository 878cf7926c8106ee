"""`drmon why`."""

import click

from drmon.api.connection import Api
from drmon.api.findings import finding_kind, get_judged_job, running_tasks_with_findings
from drmon.api.job_ids import shown_id
from drmon.cli import completion
from drmon.cli.follow import with_appear_within
from drmon.cli.query import Format, with_api
from drmon.display import terminal
from drmon.display.findings import why_page
from drmon.session.finding_wait import FindingWait
from drmon.session.waiting import poll
from drmon_schemas.findings import FindingKind, Findings
from drmon_schemas.jobs import JobInfo

#: 1 is an error, and 2 is wrong usage.
ENDED_WITHOUT = 3


def _kinds(context: click.Context, flag: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    try:
        return [finding_kind(name) for text in typed for name in text.split(",")]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=completion.job_ids)
@click.option(
    "--until",
    "kinds",
    metavar="KIND,...",
    multiple=True,
    callback=_kinds,
    shell_complete=completion.words(list(FindingKind)),
    help="First wait for one of these kinds. Exit with 3 if the job ends without it.",
)
@with_appear_within
@with_api(Format.JSON)
def why(api: Api, job_id: str, kinds: list[str], appear_within: float, output: Format) -> None:
    """Say why a job failed, why it is slow, and what to change.

    The most important finding comes first. With --until, a job can act on a finding of its own:

    \b
    drmon why "$SLURM_JOB_ID" --until MEMORY_RISING && kill -USR1 "$pid"
    """
    if not kinds:
        _show(api, *get_judged_job(api, job_id), output)
        return
    job, found, match = poll(FindingWait(api, job_id, kinds, None, appear_within).poll_once)
    _show(api, job, found, output)
    if not match:
        terminal.remark(f"Job {shown_id(job)} ended without {' or '.join(kinds)}.")
        raise SystemExit(ENDED_WITHOUT)


def _show(api: Api, job: JobInfo, found: Findings, output: Format) -> None:
    if output is Format.JSON:
        terminal.show_json(found)
    else:
        terminal.show(why_page(job, found, terminal.width(), running_tasks_with_findings(api, job)))
