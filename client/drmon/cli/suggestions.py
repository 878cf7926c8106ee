"""What Tab offers. Where that takes the daemon, any failure gives nothing and prints nothing."""

import functools
import re
from collections.abc import Callable, Iterable

import click

from drmon.api.connection import Api
from drmon.api.job_ids import shown_id
from drmon_bus.config.loading import load
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobSummary
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

Suggest = Callable[[click.Context, click.Parameter, str], list[str]]

#: The shell is frozen meanwhile.
PATIENCE = 2.0
#: Jobs that ended within this many seconds are offered too.
RECENT = 3600
#: The shell puts a suggestion on the command line unquoted, and other users choose some of them.
_HARMLESS = re.compile(r"\w[\w.@+-]*")


def _from_daemon(names: Callable[[Api], Iterable[str | None]]) -> Suggest:
    @functools.wraps(names)
    def suggest(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            settings = load(ClientSettings, context.params, context.params.get("config"))
            api = Api(settings.url, settings.http_token_file, settings.http_ca_file)
            found = dict.fromkeys(names(api.within(PATIENCE)))
        except FatalError:
            return []
        return [
            name for name in found if name and name.startswith(typed) and _HARMLESS.fullmatch(name)
        ]

    return suggest


def _newest_jobs(api: Api) -> list[JobSummary]:
    """One page, so that Tab is as quick on a large cluster."""
    return api.get("jobs", Page[JobSummary], endedWithin=RECENT, tasks="false").items


@_from_daemon
def job_ids(api: Api) -> Iterable[str]:
    return map(shown_id, _newest_jobs(api))


@_from_daemon
def owners(api: Api) -> Iterable[str | None]:
    return (job.job_owner for job in _newest_jobs(api))


@_from_daemon
def machine_names(api: Api) -> Iterable[str]:
    return (machine.name for machine in api.items("machines", Page[MachineInfo]))


@_from_daemon
def queue_names(api: Api) -> Iterable[str]:
    return (queue.name for queue in api.items("queues", Page[QueueInfo]))


@_from_daemon
def reservation_ids(api: Api) -> Iterable[str]:
    return (each.reservation_id for each in api.items("reservations", Page[ReservationInfo]))


def states(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The last of a list with commas, in the case that it was begun in."""
    earlier, comma, last = typed.rpartition(",")
    names = (state.value if last.isupper() else state.lower() for state in JobState)
    return [earlier + comma + name for name in names if name.startswith(last)]
