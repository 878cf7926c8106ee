"""Copies a store as of one commit, whether or not a daemon is writing to it."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from drmon_bus.database import check_kind
from drmon_bus.errors import FatalError
from drmon_bus.files import sync
from drmon_daemon.storage.schema import APPLICATION_ID, FORMAT


def back_up(store: Path, destination: Path) -> None:
    """The copy gets its name only when it is whole and on disk."""
    try:
        if os.path.lexists(destination):
            raise FileExistsError
        # A folder, since SQLite leaves a journal beside a copy that fails.
        with tempfile.TemporaryDirectory(".partial", ".drmon-backup-", destination.parent) as work:
            copy = Path(work, "copy")
            copy.touch(0o600)
            _copy(store, copy)
            sync(copy)
            _name(copy, destination)
        # Not every file system can sync a folder, and one may be writable but not readable.
        with contextlib.suppress(OSError):
            sync(destination.parent)
    except FileExistsError:
        raise FatalError(f"{destination} exists already; name a new file") from None
    except OSError as error:
        raise FatalError(f"cannot write {destination}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise FatalError(f"cannot copy {store} to {destination}: {error}") from None


def _copy(store: Path, copy: Path) -> None:
    source = sqlite3.connect(f"{store.absolute().as_uri()}?mode=ro", uri=True)
    with contextlib.closing(source):
        check_kind(source, store, APPLICATION_ID, FORMAT)
        # The handler lets Python run, and so act on Ctrl-C, during the copy.
        source.set_progress_handler(lambda: 0, 100_000)
        source.execute("VACUUM INTO ?", [str(copy.absolute())])
    with contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("REPLACE INTO facts VALUES ('backup', 1)")


def _name(copy: Path, destination: Path) -> None:
    """Unlike a rename, a link fails if the name is taken."""
    try:
        os.link(copy, destination)
    except FileExistsError:
        raise
    except OSError:
        # Some file systems have no links.
        destination.touch(0o600, exist_ok=False)
        copy.replace(destination)
