"""`drmon decode`."""

import click

from drmon.decode import to_result
from drmon.display import terminal
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.registry import named

#: In characters. The whole result is held in memory, at up to 50 times the input's size.
SIZE_LIMIT = 32 * 2**20


@click.command()
@click.argument("scheduler")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
def decode(scheduler: str, file: str) -> None:
    """Print the jobs, machines and reservations of one saved output as JSON.

    FILE, or - for standard input, holds one of these, by SCHEDULER:

    \b
    gridengine  qstat, qhost or qrstat with -xml; qacct -j; the accounting file
    slurm       scontrol show job, node or reservation; -d adds slots on each host
    htcondor    condor_q, condor_history or condor_status with -json or -long

    Times with no zone are taken to be local: set TZ to the zone that the command ran in.
    """
    if not scheduler:
        raise click.UsageError("SCHEDULER is empty")
    system = named(scheduler)
    try:
        found = system.decode(_read(file))
    except DecodeError as error:
        raise terminal.file_error(file, error) from None
    terminal.show_json(to_result(found))
    terminal.remark(*found.remarks)


def _read(file: str) -> str:
    text = terminal.read_text(file, SIZE_LIMIT + 1)
    if len(text) > SIZE_LIMIT:
        raise DecodeError(f"it is over the limit of {SIZE_LIMIT >> 20} MiB; decode a part of it")
    if "\0" in text:
        raise DecodeError("it is binary, compressed or UTF-16; unpack it, or save it as UTF-8 text")
    return text
