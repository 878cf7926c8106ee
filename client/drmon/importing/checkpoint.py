"""How far an import has come, in a file of its own in the state directory."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import msgspec

from drmon_schemas.history import Span


class Done(msgspec.Struct):
    """What one store has confirmed."""

    store_id: str
    #: Slices are known by their content, so a file that has changed loses no job.
    slices: set[str] = set()
    #: Every job that ended in these times.
    covered: list[Span] = []


def digest(value: object) -> str:
    try:
        body = msgspec.json.encode(value)
    except UnicodeEncodeError:
        body = ascii(value).encode()
    return hashlib.sha256(body).hexdigest()[:24]


class Checkpoint:
    """`options` are all that tells one import from another."""

    def __init__(self, folder: Path, options: object) -> None:
        self.path = folder / f"import-{digest(options)}.json"

    def load(self, store_id: str) -> Done:
        """Sending jobs again is harmless, so a file that is lost or damaged costs only time."""
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            done = msgspec.json.decode(self.path.read_bytes(), type=Done)
            if done.store_id == store_id:
                return done
        return Done(store_id)

    def save(self, done: Done) -> None:
        """Raises OSError."""
        folder = self.path.parent
        _make_folder(folder)
        descriptor, name = tempfile.mkstemp(prefix=f"{self.path.stem}.", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                _give_to_owner_of(folder, descriptor)
                file.write(msgspec.json.encode(done))
            os.replace(name, self.path)
        except BaseException:
            Path(name).unlink(missing_ok=True)
            raise

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            for file in self.path.parent.glob(f"{self.path.stem}.*"):
                file.unlink()


def _make_folder(folder: Path) -> None:
    """Services keep their own folders in root's default one, so no umask may close it to them."""
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir()
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.geteuid() == 0:
            os.fchmod(descriptor, 0o755)
        _give_to_owner_of(folder.parent, descriptor)
    finally:
        os.close(descriptor)


def _give_to_owner_of(folder: Path, descriptor: int) -> None:
    """Root leaves nothing of its own among a service's files."""
    if os.geteuid() == 0:
        owner = folder.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
