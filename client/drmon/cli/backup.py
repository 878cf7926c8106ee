"""`drmon backup`."""

import os
import signal
from pathlib import Path

import click

from drmon.cli.options import with_settings
from drmon_bus.config.settings import SYSTEM_STATE_DIR, BackupSettings
from drmon_bus.errors import FatalError


@click.command()
@click.argument("dest", type=click.Path(path_type=Path, readable=False))
@with_settings(BackupSettings)
def backup(settings: BackupSettings, dest: Path) -> None:
    """Copy the daemon's store to the new file DEST. The daemon may go on running."""
    from drmon_daemon.storage.backup import back_up

    store = find_store(settings, SYSTEM_STATE_DIR)
    # Treat these signals like Ctrl-C, so that an unfinished copy is removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    back_up(store, dest)
    click.echo(f"copied {store} to {dest}")


def find_store(settings: BackupSettings, system: Path) -> Path:
    """The path of the daemon's store. Without --state-dir, there must be only one candidate."""
    from drmon.setup.systemd import daemon_state_dirs
    from drmon_daemon.storage.schema import FILE_NAME

    folders = daemon_state_dirs(settings, system)
    found = [folder for folder in folders if os.path.isfile(folder / FILE_NAME)]
    if len(found) > 1 and not (settings.state_dir and found[0] == settings.state_path):
        places = " and ".join(map(str, found))
        raise FatalError(f"there are stores in {places}; choose one with --state-dir")
    if not found:
        raise FatalError(
            f"there is no store that you may read in {' or '.join(map(str, folders))}; "
            "give the daemon's --state-dir, as its user or root"
        )
    return found[0] / FILE_NAME
