"""The flags that choose jobs, which `drmon jobs` and `drmon report` share."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import click

from drmon.api.job_ids import clean_id
from drmon.cli import completion
from drmon.cli.options import Decorator


class _Filter(NamedTuple):
    #: The long flag first.
    flags: tuple[str, ...]
    #: The API's name for it.
    parameter: str
    complete: completion.Suggest
    help: str


_FILTERS = {
    "owner": _Filter(("--owner", "-u"), "owner", completion.owners, "this user's jobs"),
    "account": _Filter(("--account", "-A"), "account", completion.accounts, "this account's jobs"),
    "project": _Filter(("--project",), "project", completion.projects, "this project's jobs"),
    "qos": _Filter(("--qos",), "qos", completion.qos_names, "jobs with this QOS"),
    "queue": _Filter(
        ("--queue", "-q", "--partition", "-p"),
        "queue",
        completion.queue_names,
        "jobs in this queue or partition",
    ),
    "machine": _Filter(
        ("--machine", "--node"), "machine", completion.machine_names, "jobs on this host"
    ),
    "name": _Filter(("--name",), "name", completion.job_names, "jobs with this name"),
    "reservation": _Filter(
        ("--reservation",), "reservationId", completion.reservation_ids, "jobs in this reservation"
    ),
    "array": _Filter(("--array",), "arrayJobId", completion.array_ids, "this array's jobs"),
}
_METAVARS = {"owner": "USER", "machine": "HOST", "reservation": "ID", "array": "ID"}

#: The values that were given, by their flags' names.
Filters = Mapping[str, str]


def _one_value(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> str | None:
    """click would keep only a repeated flag's last value, and an unset shell variable is empty."""
    if len(set(given)) > 1:
        raise click.BadParameter("it takes one value, and was given several")
    if given and not given[0].strip():
        raise click.BadParameter("it is empty")
    return given[0] if given else None


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass their values as `filters`."""

    @functools.wraps(command)
    def gathered(*args: Any, **options: Any) -> None:
        values = {name: options.pop(name) for name in _FILTERS}
        values["array"] = values["array"] and clean_id(values["array"])
        command(*args, filters={k: v for k, v in values.items() if v is not None}, **options)

    flagged: Callable[..., None] = gathered
    for name, each in reversed(_FILTERS.items()):
        flagged = _option(name, each)(flagged)
    return flagged


def _option(name: str, each: _Filter) -> Decorator:
    # Scripts may rely on these two taking the last of several values, as they always have.
    is_strict = name not in ("owner", "queue")
    return click.option(
        name,
        *each.flags,
        metavar=_METAVARS.get(name, name.upper()),
        multiple=is_strict,
        callback=_one_value if is_strict else None,
        shell_complete=each.complete,
        help=f"Only {each.help}.",
    )


def parameters(filters: Filters) -> dict[str, str]:
    return {_FILTERS[name].parameter: value for name, value in filters.items()}


def no_match_hints(filters: Filters) -> list[str]:
    """sacct takes lists and patterns of hosts, which match nothing here."""
    return [
        f"--{name} takes one exact value, not a list or a pattern."
        for name, value in filters.items()
        if set(value) & set(",*[")
    ]
