"""`drmon watch` and `drmon wait`."""

import signal
from collections.abc import Iterator

import click

from drmon.api.connection import Api
from drmon.api.job_ids import shown_id
from drmon.api.wording import get_wording
from drmon.cli import completion
from drmon.cli.options import Decorator
from drmon.cli.query import Format, with_api, with_owner
from drmon.display import terminal
from drmon.display.events import EventFormatter
from drmon.display.export import EVENT_COLUMNS, to_csv
from drmon.display.jobs import detail
from drmon.session.stream import follow
from drmon.session.waiting import APPEAR_WITHIN, Wait, WaitTimeoutError
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.arrays import progress_text
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobInfo, JobSummary

#: The same exit statuses as timeout(1).
TIMED_OUT, NO_STATUS = 124, 125

with_appear_within: Decorator = click.option(
    "--appear-within",
    metavar="S",
    type=click.FloatRange(0),
    default=APPEAR_WITHIN,
    show_default=True,
    help="How long a job that was just submitted may take to show.",
)


@click.command()
@with_owner
@click.option("--after", metavar="N", type=click.IntRange(0), help="Start after event N, not now.")
@click.option("--all", "-a", "everything", is_flag=True, help="Print routine changes too.")
@with_api(Format.JSON, Format.CSV)
def watch(api: Api, owner: str | None, after: int | None, everything: bool, output: Format) -> None:
    """Print changes to jobs as they happen, until Ctrl-C.

    Routine changes are left out, such as a job's moving up the queue. JSON and CSV have them all.
    """
    # Only the first page, so that the command starts at once on a large cluster.
    page = api.get("jobs", Page[JobSummary], owner=owner, endedWithin=0, tasks="false")
    sequence = page.items_sequence or page.sequence
    formatter = EventFormatter(page.items, sequence, get_wording(api), everything=everything)
    if output is Format.CSV:
        terminal.show_bytes(to_csv(EVENT_COLUMNS, []))
    for event in follow(api, page.sequence if after is None else after, terminal.remark):
        if owner not in (None, event.job.job_owner):
            continue
        if output is Format.JSON:
            terminal.show_json(event, indent=False)
        elif output is Format.CSV:
            terminal.show_bytes(to_csv(EVENT_COLUMNS, [event], heading=False))
        elif line := formatter.line(event):
            terminal.show([line])


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=completion.job_ids)
@click.option("--timeout", metavar="S", type=click.FloatRange(0), help="Give up after this long.")
@with_appear_within
@with_api(Format.JSON)
def wait(
    api: Api, job_id: str, timeout: float | None, appear_within: float, output: Format
) -> None:
    """Wait for a job or a whole array to end, and exit with its status.

    An array's status is that of its first task that failed. A signal gives 128 plus its number.
    124 means that the time ran out, and 125 that there is no status: the job was cancelled, is
    held for an error, or its end is unknown.
    """
    try:
        job = Wait(api, job_id, timeout, appear_within, error_holds=True).run()
    except FatalError as error:
        terminal.remark(f"Error: {error}")
        raise SystemExit(TIMED_OUT if isinstance(error, WaitTimeoutError) else NO_STATUS) from None
    if output is Format.JSON:
        terminal.show_json(job)
    elif job.job_state is not JobState.DONE:
        terminal.remark(*_failure_lines(job))
    raise SystemExit(_exit_status(job))


def _failure_lines(job: JobInfo) -> Iterator[str]:
    if array := job.array:
        yield f"Array {job.array_job_id} is {array.state}: {progress_text(array)}."
    if not (array and job.array_remainder):
        reasons = ", ".join(filter(None, [*detail(job, reason=False), job.annotation]))
        yield f"Job {shown_id(job)} is {job.job_state}{reasons and f': {reasons}'}."


def _exit_status(job: JobInfo) -> int:
    if job.job_state is JobState.DONE:
        return 0
    if job.job_state is not JobState.FAILED:
        return NO_STATUS
    if number := signal.Signals.__members__.get(job.terminating_signal or ""):
        return 128 + number
    return job.exit_status if job.exit_status and 0 < job.exit_status < 256 else NO_STATUS
