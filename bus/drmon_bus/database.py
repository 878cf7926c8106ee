"""Opens the SQLite files in a state directory: one writer, a format version, durable commits."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from drmon_bus.errors import FatalError

#: A larger file takes too long to check at each start; damage to it shows when it is read.
MAX_CHECKED_BYTES = 256 * 2**20
#: Pages that are moved in one commit, which must fit into the log on a nearly full disk.
SHRINK_STEP = 200


def check_kind(db: sqlite3.Connection, path: Path, application_id: int, version: int) -> int:
    """Return the file's format, which is `version` or an earlier one."""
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


def _check_log(path: Path, header: bytes) -> None:
    """SQLite would replay another file's log into a copy that has been put in its place."""
    log = Path(f"{path}-wal")
    # The 19th byte is 1 in a file that has never had a log.
    if header[18:19] == b"\x01" and log.exists() and log.stat().st_size:
        raise FatalError(f"{log} belongs to an earlier {path.name}; move it away")


@contextlib.contextmanager
def _without_waiting(db: sqlite3.Connection) -> Iterator[None]:
    """A checkpoint would hold up every commit while it waited for a long query."""
    (patience,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute("PRAGMA busy_timeout = 0")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {patience}")


class Database:
    """One file, held by one process until `close`."""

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
        """`migrations` has, for each earlier format, the statements that bring it to the next.

        Only a file that was `shrinkable` when it was made can give space back to its disk.
        """
        self._shrinkable = shrinkable
        self.path = path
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
                # It holds every user's jobs. SQLite gives its side files the same mode.
                with open(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "rb") as file:
                    self._identity = os.fstat(file.fileno())
                    _check_log(path, file.read(100))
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
            self._check_pages()
            scripts = [migrations[earlier] for earlier in range(found, version)]
        else:
            scripts = [schema, f"PRAGMA application_id = {application_id}"]
            if self._shrinkable:
                execute("PRAGMA auto_vacuum = INCREMENTAL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        if scripts:
            self.connection.executescript(
                f"BEGIN; {'; '.join(scripts)}; PRAGMA user_version = {version}; COMMIT;"
            )

    def _check_pages(self) -> None:
        if self._identity.st_size <= MAX_CHECKED_BYTES:
            (verdict,) = self.connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise damaged(self.path, verdict.splitlines()[-1])

    def check_in_place(self) -> None:
        """Commits to a file that has been deleted succeed, and are lost."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self._identity, self.path.stat()):
                return
        raise FatalError(f"{self.path} was deleted or replaced while in use; start again")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit all or nothing. A service that cannot write must not go on as if it had."""
        try:
            with self.connection:
                yield self.connection
        except sqlite3.DatabaseError as error:
            raise FatalError(f"cannot write {self.path}: {error}") from None

    def shrink(self) -> int:
        """Give the disk back the log and free pages. Return the bytes of those that must stay.

        From then on the log is kept short.
        """
        with self.transaction() as db, _without_waiting(db):

            def pragma(name: str) -> int:
                return int(db.execute(f"PRAGMA {name}").fetchone()[0])

            pragma(f"wal_autocheckpoint = {SHRINK_STEP}")
            # Debian's SQLite would write every page that it frees to the log, as zeros.
            pragma("secure_delete = FAST")
            while True:
                # On a full disk, the log may fit into the file only after that has been cut.
                with contextlib.suppress(sqlite3.OperationalError):
                    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                        # A reader holds the log, which would only grow.
                        break
                if not (pragma("freelist_count") and pragma("auto_vacuum")):
                    break
                db.executescript(f"PRAGMA incremental_vacuum({SHRINK_STEP})")
            return pragma("freelist_count") * pragma("page_size")

    def close(self) -> None:
        self.connection.close()
        os.close(self._lock)
