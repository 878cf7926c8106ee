"""`drmon completion`, and the values that Tab offers for the other commands' arguments."""

import re
import zoneinfo
from collections.abc import Callable, Iterable, Sequence

import click

from drmon.api import labels
from drmon.api.connection import Api
from drmon.api.job_ids import shown_id
from drmon_bus.config.loading import load
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobSummary
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

_VARIABLE = "_DRMON_COMPLETE"
# click's own bash script uses bash's word splitting, which breaks at the @ of a job id and the = of
# a flag. It also does not complete file names, and prints a warning before bash 4.4.
_BASH = r"""_drmon() {
    local line=${COMP_LINE:0:COMP_POINT} words kind value
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    # Readline replaces only $2, the end of the word. click answers for what follows --flag=.
    local word=${words[${#words[@]}-1]}
    [[ $word == -*=* ]] && word=${word#*=}
    local kept=${word%"$2"}
    COMPREPLY=()
    while IFS=, read -r kind value; do
        if [[ $kind == plain ]]; then
            COMPREPLY+=("${value#"$kept"}")
        elif [[ $kind ]]; then
            compopt -o default
        fi
    done < <(env COMP_WORDS="${words[*]}" COMP_CWORD=$((${#words[@]} - 1)) \
        _DRMON_COMPLETE=bash_complete "$1" 2>/dev/null)
}
complete -F _drmon drmon"""
Suggest = Callable[[click.Context, click.Parameter, str], list[str]]
#: Seconds to wait for the daemon. The shell is blocked meanwhile.
TIMEOUT = 2.0
#: Jobs that ended within this many seconds are offered too.
RECENT = 3600
#: The shell inserts a completion unquoted, and other users choose some of these names.
_SHELL_SAFE = re.compile(r"\w[\w.@+-]*")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete drmon's commands, job ids and machines.

    \b
    bash  eval "$(drmon completion bash)"
    zsh   eval "$(drmon completion zsh)"
    fish  drmon completion fish | source
    """
    from click.shell_completion import FishComplete, ZshComplete

    if shell == "bash":
        click.echo(_BASH)
    else:
        kind = ZshComplete if shell == "zsh" else FishComplete
        click.echo(kind(context.find_root().command, {}, "drmon", _VARIABLE).source())


def _from_daemon(names: Callable[[Api], Iterable[str | None]]) -> Suggest:
    """Make a completion callback from a query. On any failure it offers and prints nothing."""

    def suggest(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            settings = load(ClientSettings, context.params, context.params.get("config"))
            api = Api.from_settings(settings)
            found = dict.fromkeys(names(api.with_timeout(TIMEOUT)))
        except FatalError:
            return []
        return [n for n in found if n and n.startswith(typed) and _SHELL_SAFE.fullmatch(n)]

    return suggest


def _newest_jobs(api: Api) -> list[JobSummary]:
    """Only the first page, so that Tab stays fast on a large cluster."""
    return api.get("jobs", Page[JobSummary], endedWithin=RECENT, tasks="false").items


job_ids = _from_daemon(lambda api: map(shown_id, _newest_jobs(api)))
owners = _from_daemon(lambda api: (job.job_owner for job in _newest_jobs(api)))
accounts = _from_daemon(lambda api: map(labels.account, _newest_jobs(api)))
projects = _from_daemon(lambda api: map(labels.project, _newest_jobs(api)))
qos_names = _from_daemon(lambda api: map(labels.qos, _newest_jobs(api)))
job_names = _from_daemon(lambda api: (job.job_name for job in _newest_jobs(api)))
array_ids = _from_daemon(lambda api: (job.array_job_id for job in _newest_jobs(api)))
machine_names = _from_daemon(lambda api: (m.name for m in api.items("machines", Page[MachineInfo])))
queue_names = _from_daemon(lambda api: (q.name for q in api.items("queues", Page[QueueInfo])))
reservation_ids = _from_daemon(
    lambda api: (each.reservation_id for each in api.items("reservations", Page[ReservationInfo]))
)


def time_zones(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return sorted(name for name in zoneinfo.available_timezones() if name.startswith(typed))


def words(choices: Sequence[str]) -> Suggest:
    """Make a callback that completes the last word of a comma-separated list."""

    def suggest(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        earlier, comma, last = typed.rpartition(",")
        return [earlier + comma + word for word in choices if word.startswith(last)]

    return suggest


def states(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Complete the last state of a comma-separated list, in the case that the user began it in."""
    is_upper = typed.rpartition(",")[2].isupper()
    names = [state.value if is_upper else state.lower() for state in JobState]
    return words(names)(context, parameter, typed)
