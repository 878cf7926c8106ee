"""Says what an answer leaves out, so that what is hidden does not pass for absent."""

from collections.abc import Iterator

from drmon.display.table import as_text
from drmon_schemas.api import DaemonStatus


def scope_remarks(status: DaemonStatus) -> Iterator[str]:
    if status.viewer is not None:
        led = as_text(", ".join(status.viewer_accounts))
        also = f", and the jobs of {led}" if led else ""
        until = ", until the scheduler agent has polled" if status.viewer_pending else ""
        yield f"You see only your own jobs and reservations{also}{until}."
    if any(scheduler.restricted for scheduler in status.schedulers):
        yield "The scheduler hides things from drmon's own agent, so some may be missing."
