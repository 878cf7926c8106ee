"""`drmon caps`."""

import os
import re

import click

from drmon.api.connection import Api
from drmon.api.lookup import get_machine
from drmon.caps import Caps, CapsError, JdlSyntaxError, MissingRatingError, derive, spell
from drmon.caps.parsing import SIZE_LIMIT
from drmon.cli import completion
from drmon.cli.options import with_settings
from drmon.display import terminal
from drmon.display.table import escape_controls
from drmon_agents.systems.registry import SYSTEMS
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.resources import SI00_PER_HS06, MachineInfo
from drmon_schemas.units import first_few

#: In bytes. This is Slurm's default limit on a script's size.
SCRIPT_LIMIT = 4 * 2**20

_POSITIVE = click.FloatRange(0, 1e6, min_open=True)
_COUNT = click.IntRange(1, 10**7)
_FILE = click.Path(readable=False, allow_dash=True)
_LIKE_A_PATH = re.compile(r"(?!(true|false|undefined|error)\Z)[\w./~-]+|[^<>=\n]*\.jdl", re.I)


@click.command()
@click.argument("source", metavar="EXPRESSION|FILE", shell_complete=_FILE.shell_complete)
@click.option(
    "--for",
    "system",
    type=click.Choice([*SYSTEMS, "json"], case_sensitive=False),
    default="json",
    help="Print this batch system's directives, or JSON, the default.",
)
@click.option("--si00", type=_POSITIVE, metavar="N", help="A slot's speed in SPECint2000.")
@click.option("--hs06", type=_POSITIVE, metavar="N", help="The same in HEP-SPEC06.")
@click.option("--hepscore23", type=_POSITIVE, metavar="N", help="The same in HEPScore23.")
@click.option(
    "--machine",
    metavar="NAME",
    shell_complete=completion.machine_names,
    help="Take the speed from the daemon: this host's.",
)
@click.option("--queue", metavar="NAME", help="The same, of this queue's slowest host.")
@click.option(
    "--wallclock-from-cpu",
    type=_POSITIVE,
    metavar="FACTOR",
    help="With no wallclock cap, make one of FACTOR times the CPU cap.",
)
@click.option("--slots", type=_COUNT, metavar="N", help="The job's slots, if not its CpuNumber.")
@click.option(
    "--slots-per-host",
    type=_COUNT,
    metavar="N",
    default=1,
    help="The fewest slots that it has on a host. Limits for each slot are divided by it.",
)
@click.option(
    "--memory-resource",
    metavar="NAME",
    help="The consumable that Grid Engine plans memory with, such as mem_free.",
)
@click.option("--script", type=_FILE, help="Print this job script with the directives added.")
@click.option(
    "--missing-from", type=_FILE, help="Print only the directives that this job script lacks."
)
@with_settings(ClientSettings)
def caps(
    settings: ClientSettings,
    source: str,
    system: str,
    wallclock_from_cpu: float | None,
    slots: int | None,
    slots_per_host: int,
    memory_resource: str | None,
    script: str | None,
    missing_from: str | None,
    **speeds: float | str | None,
) -> None:
    """Turn a job's requirements into limits for the batch system.

    It takes a gLite JDL file, - for standard input, or a Requirements expression:

    \b
    drmon caps 'other.GlueCEPolicyMaxWallClockTime >= 240' --for slurm

    What does not become a limit is listed with the reason: on standard error, or in the JSON.
    """
    script_file = script if missing_from is None else missing_from
    if script is not None and missing_from is not None:
        raise click.UsageError("choose one of --script and --missing-from")
    if system == "json" and (script_file is not None or memory_resource is not None):
        raise click.UsageError("name the batch system with --for")
    if source == script_file == "-":
        raise click.UsageError("only one of the requirements and the script can be standard input")
    found = _derive_caps(source, _si00(settings, speeds), slots, wallclock_from_cpu)
    has_wallclock = bool(found.wallclock_limit or wallclock_from_cpu)
    if system == "json":
        terminal.show_json(found)
    else:
        text = "" if script_file is None else _read_script(script_file)
        directives = spell(
            found,
            system,
            script=text,
            slots_per_host=slots_per_host,
            memory_resource=memory_resource,
        )
        terminal.show_bytes(directives.added_to("" if script is None else text).encode("latin-1"))
        for entry in found.ignored + directives.ignored:
            terminal.remark(f"Ignored {entry.text}: {entry.reason}.")
        # If the script sets its own wallclock limit, `spell` gives no line for one.
        has_wallclock |= not spell(Caps(wallclock_limit=1), system, script=text).lines
    if found.cpu_limit and not has_wallclock:
        terminal.remark(
            "There is a CPU cap but no wallclock cap, which backfilling needs. "
            "--wallclock-from-cpu FACTOR makes one from it."
        )
    plans_virtual = (memory_resource or "").endswith("_vmem")
    if plans_virtual and found.memory_limit and not found.virtual_memory_limit:
        terminal.remark(
            f"{memory_resource} limits virtual memory, so the memory cap could kill the job there. "
            "To be planned at its size, the job must also require GlueHostMainMemoryVirtualSize."
        )


def _si00(settings: ClientSettings, speeds: dict[str, float | str | None]) -> float | None:
    given = {flag: value for flag, value in speeds.items() if value is not None}
    if len(given) > 1:
        raise click.UsageError(f"choose one of {' and '.join(f'--{flag}' for flag in given)}")
    if not given:
        return None
    flag, value = given.popitem()
    if not isinstance(value, str):
        return value if flag == "si00" else value * SI00_PER_HS06
    if not value:
        raise click.UsageError(f"--{flag} is empty")
    api = Api.from_settings(settings)
    return _slowest([get_machine(api, value)]) if flag == "machine" else _queue_si00(api, value)


def _derive_caps(source: str, si00: float | None, slots: int | None, factor: float | None) -> Caps:
    is_file = os.path.exists(source) or _LIKE_A_PATH.fullmatch(source)
    text = terminal.read_text(source, SIZE_LIMIT + 1) if is_file else click.format_filename(source)
    try:
        return derive(text, si00=si00, slots=slots, wallclock_from_cpu=factor)
    except CapsError as error:
        message = terminal.file_error(source, error) if is_file else escape_controls(str(error))
        excerpt = error.excerpt if isinstance(error, JdlSyntaxError) else []
        raise FatalError("\n    ".join([str(message), *excerpt])) from None


def _read_script(file: str) -> str:
    """Decode as Latin-1, so that the script's bytes are written back unchanged."""
    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(SCRIPT_LIMIT + 1)
    except OSError as error:
        raise terminal.file_error(file, error.strerror) from None
    if len(data) > SCRIPT_LIMIT:
        raise terminal.file_error(file, f"over the limit of {SCRIPT_LIMIT >> 20} MiB")
    if data.startswith(b"\x7fELF"):
        raise terminal.file_error(file, "a program, not a job script")
    return data.decode("latin-1")


def _queue_si00(api: Api, name: str) -> float:
    """The speed of the queue's slowest host, since the job may run there."""
    machines = list(api.items("machines", Page[MachineInfo]))
    if members := [machine for machine in machines if name in machine.queues]:
        return _slowest(members)
    queues = sorted({queue for machine in machines for queue in machine.queues})
    hint = f"; there is {_quoted(queues)}" if queues else ""
    raise CapsError(f"the daemon at {api.url} knows no host in a queue {name!r}{hint}")


def _slowest(machines: list[MachineInfo]) -> float:
    # Refuse to guess: a host with no rating may be the slowest.
    if unrated := [machine.name for machine in machines if machine.rating is None]:
        raise MissingRatingError(
            f"no speed rating is set for {_quoted(unrated)}; "
            "set one in the host agent, or give --si00, --hs06 or --hepscore23"
        )
    return min(machine.rating.si00 for machine in machines if machine.rating)


def _quoted(names: list[str]) -> str:
    return first_few([repr(name) for name in names], 5)
