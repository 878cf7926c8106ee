"""One cluster's files in an export, and how a run replaces them.

A run writes its files to a staging folder, and its new positions last. Only then does it move them
into place, so the next run either finishes the moves or starts from untouched files.
"""

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from drmon_bus.errors import FatalError
from drmon_bus.files import sync
from drmon_schemas.base import Record
from drmon_schemas.codec import InvalidMessageError, decode, encode

Table = Literal["jobs", "attempts"]

#: Spark and pyarrow skip a name that starts with an underscore.
_OWN = "_drmon"
_POSITIONS = "positions.json"


class Position(Record, kw_only=True):
    """The export has what this viewer saw of this store, for jobs that ended from `since` on."""

    store_id: str
    #: The user, and then the accounts that they lead. Empty for a caller who sees every job.
    viewer: list[str]
    since: float
    revision: int


class Folder:
    def __init__(self, root: Path, cluster: str) -> None:
        self.root, self.cluster = root, cluster
        self._stem = f"cluster-{quote(cluster, safe='')}"
        self._own = root / _OWN / self._stem
        self.positions_file = self._own / _POSITIONS
        self._staging = self._own / "staging"
        self.spool_file = self._own / "spool.sqlite"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, set the modes of new files, and finish what a killed run left."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            # A folder is often readable by accident, but setgid only on purpose.
            shared = self.root.stat().st_mode & stat.S_ISGID
            stack.callback(os.umask, os.umask(0o027 if shared else 0o077))
            self._own.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((self._own / "lock").open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FatalError(
                    f"another drmon is exporting {self.cluster} to {self.root}; wait until it ends"
                ) from None
            stack.callback(self._discard_unfinished)
            self.spool_file.unlink(missing_ok=True)
            if (self._staging / _POSITIONS).exists():
                self._move_into_place()
            self._discard_unfinished()
            self._staging.mkdir()
            yield

    def file(self, table: Table, day: date) -> Path:
        return self.root / table / f"day={day}" / f"{self._stem}.parquet"

    def staged(self, table: Table, day: date) -> Path:
        """Where to write a day's next file. An empty one stands for the file's removal."""
        return self._staging / f"{day}.{table}"

    def days(self) -> list[date]:
        files = self.root.glob(f"jobs/day=????-??-??/{self._stem}.parquet")
        return sorted(date.fromisoformat(file.parent.name.removeprefix("day=")) for file in files)

    def positions(self) -> list[Position]:
        return _read_positions(self.positions_file)

    def other_name_of(self, store_id: str) -> str | None:
        """The other cluster name under which this folder holds that store's jobs, if any."""
        for file in self.root.glob(f"{_OWN}/*/{_POSITIONS}"):
            positions = _read_positions(file) if os.access(file, os.R_OK) else []
            if file != self.positions_file and store_id in (each.store_id for each in positions):
                return unquote(file.parent.name.removeprefix("cluster-"))
        return None

    def commit(self, positions: list[Position]) -> None:
        draft = self._staging / "draft"
        draft.write_bytes(encode(positions, indent=True))
        for path in (*self._staging.iterdir(), self._staging):
            sync(path)
        draft.rename(self._staging / _POSITIONS)
        sync(self._staging)
        self._move_into_place()

    def _move_into_place(self) -> None:
        tables: tuple[Table, ...] = "attempts", "jobs"
        moves = [
            (staged, self.file(table, date.fromisoformat(staged.stem)))
            for table in tables
            for staged in sorted(self._staging.glob(f"*.{table}"))
        ]
        # New folders need room on the disk, so make them all before any file changes.
        for _, file in moves:
            file.parent.mkdir(parents=True, exist_ok=True)
        for staged, file in moves:
            if staged.stat().st_size:
                staged.replace(file)
            else:
                file.unlink(missing_ok=True)
        for folder in {parent for _, file in moves for parent in file.parents[:3]}:
            sync(folder)
        for _, file in moves:
            with contextlib.suppress(OSError):
                file.parent.rmdir()
        (self._staging / _POSITIONS).replace(self.positions_file)

    def _discard_unfinished(self) -> None:
        self.spool_file.unlink(missing_ok=True)
        if not (self._staging / _POSITIONS).exists():
            shutil.rmtree(self._staging, ignore_errors=True)


def _read_positions(file: Path) -> list[Position]:
    """Without its positions a run only takes longer, so a damaged file counts as none."""
    try:
        return decode(file.read_bytes(), list[Position])
    except (FileNotFoundError, InvalidMessageError):
        return []
