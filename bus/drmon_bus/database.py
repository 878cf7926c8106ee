"""Opens the SQLite files in a state directory: one writer, a format version, durable commits."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from drmon_bus.errors import FatalError

#: A larger file takes too long to check at each start. Its damage shows when a page is read.
MAX_CHECKED_BYTES = 256 * 2**20
#: Pages freed in one commit. The commit must fit into the WAL on a nearly full disk.
SHRINK_STEP = 200


def check_kind(db: sqlite3.Connection, path: Path, application_id: int, version: int) -> int:
    """Check that the file is drmon's and not too new. Return its format version."""
    if db.execute("PRAGMA application_id").fetchone()[0] != application_id:
        raise FatalError(f"{path} is some other kind of database; it was left untouched")
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if not 1 <= found <= version:
        raise FatalError(
            f"{path} has format {found} and this drmon reads format {version}; "
            "it was left untouched"
        )
    return found


def damaged(path: Path, cause: object) -> FatalError:
    return FatalError(
        f"{path} is damaged ({cause}) and was left untouched; move {path.name}* away, "
        "and start afresh or from a backup"
    )


class Database:
    """An SQLite file, locked against other drmon processes until `close`."""

    def __init__(
        self,
        path: Path,
        *,
        application_id: int,
        version: int,
        schema: str,
        migrations: Mapping[int, str] = {},
        shrinkable: bool = False,
    ) -> None:
        """`migrations` maps each earlier format to the SQL that upgrades it to the next format.

        `shrink` can free pages only in a file that was created with `shrinkable`.
        """
        self.path, self._shrinkable = path, shrinkable
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise FatalError(
                f"cannot use the state directory {path.parent}: {error.strerror}; "
                "choose another with --state-dir"
            ) from None
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, self._lock)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Mode 0600, since the file holds every user's jobs. SQLite gives its WAL and
                # shared-memory files the same mode.
                with open(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "rb") as file:
                    self._stat = os.fstat(file.fileno())
                    # Byte 18 is 1 in a file that has never been in WAL mode, such as a backup.
                    is_backup, wal = file.read(100)[18:19] == b"\x01", Path(f"{path}-wal")
                # SQLite would replay a leftover WAL into a restored backup.
                if is_backup and wal.exists() and wal.stat().st_size:
                    raise FatalError(f"{wal} belongs to an earlier {path.name}; move it away")
                self.connection = sqlite3.connect(path, check_same_thread=False)
                undo.callback(self.connection.close)
                self._prepare(application_id, version, schema, migrations)
            except BlockingIOError:
                raise FatalError(
                    f"another drmon is using {path}; stop it, or choose another --state-dir"
                ) from None
            except (OSError, sqlite3.Error) as error:
                if type(error) is sqlite3.DatabaseError:
                    raise damaged(path, error) from None
                raise FatalError(f"cannot open {path}: {error}") from None
            undo.pop_all()

    def _prepare(
        self, application_id: int, version: int, schema: str, migrations: Mapping[int, str]
    ) -> None:
        execute = self.connection.execute
        if execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            found = check_kind(self.connection, self.path, application_id, version)
            if self._stat.st_size <= MAX_CHECKED_BYTES:
                (result,) = execute("PRAGMA quick_check(1)").fetchone()
                if result != "ok":
                    raise damaged(self.path, result.splitlines()[-1])
            scripts = [migrations[earlier] for earlier in range(found, version)]
        else:
            scripts = [schema, f"PRAGMA application_id = {application_id}"]
            if self._shrinkable:
                execute("PRAGMA auto_vacuum = INCREMENTAL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        # Debian's SQLite would otherwise write every freed page to the WAL, as zeros.
        execute("PRAGMA secure_delete = FAST")
        if scripts:
            self.connection.executescript(
                f"BEGIN; {'; '.join(scripts)}; PRAGMA user_version = {version}; COMMIT;"
            )

    def check_in_place(self) -> None:
        """Fail if the file was deleted or replaced: commits to it would succeed, and be lost."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self._stat, self.path.stat()):
                return
        raise FatalError(f"{self.path} was deleted or replaced while in use; start again")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit all or nothing. A failure is fatal, so that no service acts on a lost write."""
        try:
            with self.connection:
                yield self.connection
        except sqlite3.DatabaseError as error:
            raise FatalError(f"cannot write {self.path}: {error}") from None

    def shrink(self) -> int:
        """Truncate the WAL, and return free pages to the disk. Return the free bytes that remain.

        From then on, frequent checkpoints keep the WAL short.
        """
        with self.transaction() as db:
            self.pragma(f"wal_autocheckpoint = {SHRINK_STEP}")
            # While a reader blocks the checkpoint, vacuuming would only grow the WAL.
            while (
                self.truncate_log() and self.pragma("freelist_count") and self.pragma("auto_vacuum")
            ):
                db.executescript(f"PRAGMA incremental_vacuum({SHRINK_STEP})")
            return self.pragma("freelist_count") * self.pragma("page_size")

    def truncate_log(self) -> bool:
        """Write the WAL back and empty it. Return False if a reader is in the way."""
        patience = self.pragma("busy_timeout")
        # A checkpoint that waited for a long query would block every commit meanwhile.
        self.pragma("busy_timeout = 0")
        try:
            return not self.pragma("wal_checkpoint(TRUNCATE)")
        except sqlite3.OperationalError:
            # On a full disk a checkpoint can fail until a vacuum has shortened the file.
            return True
        finally:
            self.pragma(f"busy_timeout = {patience}")

    def pragma(self, text: str) -> int:
        rows = self.connection.execute(f"PRAGMA {text}").fetchall()
        return int(rows[0][0]) if rows else 0

    def close(self) -> None:
        self.connection.close()
        os.close(self._lock)
