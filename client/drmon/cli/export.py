"""`drmon export`."""

import importlib.util
import sys
from pathlib import Path

import click

from drmon.api.connection import Api
from drmon.cli.query import Format, with_api
from drmon.cli.times import parse_range
from drmon.display import terminal
from drmon.display.table import escape_controls
from drmon_bus.errors import FatalError
from drmon_schemas.units import counted

_PACKAGE_PREFIX = Path("/usr/lib/drmon")


@click.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, readable=False, path_type=Path)
)
@click.option("--since", metavar="TIME", help="Go back no further than this.  [default: all jobs]")
@click.option("--cluster", metavar="NAME", help="The cluster column, if not the daemon's name.")
@with_api(is_listing=True)
def export(api: Api, folder: Path, since: str | None, cluster: str | None, output: Format) -> None:
    """Write ended jobs and their attempts to DIR as Parquet, with a folder for each day.

    Each run writes only the days that have new or changed jobs. Jobs stay in DIR after the daemon
    has pruned them. TIME is 2026-03-02, yesterday, or how long ago, as in 7d.
    """
    start, _ = parse_range(since, None)
    if cluster is not None and not (0 < len(cluster) <= 100 and cluster.isprintable()):
        raise FatalError(f"--cluster: {cluster!r} cannot be a cluster's name")
    if importlib.util.find_spec("pyarrow") is None:
        raise FatalError(f"exporting needs pyarrow; {_how_to_get_pyarrow()}")
    from drmon.export.update import update

    try:
        written = update(api, folder, cluster, start or 0.0, _show_progress)
    finally:
        _show_progress("")
    done = f"wrote {counted(written.jobs, 'job')} on {counted(written.days, 'day')} to {folder}"
    terminal.show([escape_controls(done if written.days else f"no new jobs for {folder}")])


def _how_to_get_pyarrow() -> str:
    if Path(sys.prefix).resolve() == _PACKAGE_PREFIX:
        return "on this machine, install the package that `make deb DEB_EXPORT=yes` builds"
    return f"it is in drmon's extra `export`, or run: {sys.executable} -m pip install pyarrow"


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r{text:40}\r", err=True, nl=False)
