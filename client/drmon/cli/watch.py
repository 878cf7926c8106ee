"""`drmon watch`."""

import click

from drmon.api.connection import Api
from drmon.api.event_log import follow
from drmon.cli.query import Form, with_api, with_owner
from drmon.display import terminal
from drmon.display.csv_columns import EVENT_COLUMNS
from drmon.display.events import Narrator
from drmon.display.spreadsheet import sheet
from drmon_schemas.api import Page
from drmon_schemas.jobs import JobSummary


@click.command()
@with_owner
@click.option("--after", metavar="N", type=click.IntRange(0), help="Start after event N, not now.")
@with_api(Form.JSON, Form.CSV)
def watch(api: Api, owner: str | None, after: int | None, form: Form) -> None:
    """Print each change to a job as it happens, until Ctrl-C."""
    # One page, so that it starts at once on a large cluster.
    page = api.get("jobs", Page[JobSummary], owner=owner, endedWithin=0, tasks="false")
    narrator = Narrator(page.items, page.items_sequence or page.sequence)
    if form is Form.CSV:
        terminal.show_bytes(sheet(EVENT_COLUMNS, []))
    for event in follow(api, page.sequence if after is None else after, terminal.remark):
        if owner not in (None, event.job.job_owner):
            continue
        if form is Form.JSON:
            terminal.show_json(event, indent=False)
        elif form is Form.CSV:
            terminal.show_bytes(sheet(EVENT_COLUMNS, [event], heading=False))
        else:
            terminal.show([narrator.line(event)])
