"""One run of a setup command: what it changes, what it keeps, and what it leaves to the admin."""

import contextlib
import difflib
import fcntl
import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec

from drmon.setup import files
from drmon.setup.files import ETC, PUBLIC, ROOT_ONLY, Permissions
from drmon_bus.errors import FatalError

RECORD = ETC / "setup.json"


class Record(msgspec.Struct):
    """Saved before each change, so that the next run can finish an interrupted one."""

    #: Digests of what setup has put in each file. A file with other content is the admin's.
    written: dict[str, list[str]] = {}
    #: Services that have yet to read a changed file, as in `restart mosquitto`.
    pending: set[str] = set()


class Installer:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.changed = False
        self._notes: list[str] = []
        try:
            self._record = msgspec.json.decode(files.read(RECORD) or b"{}", type=Record)
        except msgspec.DecodeError:
            raise FatalError(f"{RECORD} is damaged; delete it and run this again") from None

    def did(self, what: str) -> None:
        self.changed = True
        self._say(what)

    def note(self, what: str) -> None:
        """Something for the admin to know or to do. Notes are shown last."""
        if what not in self._notes:
            self._notes.append(what)

    def show_notes(self) -> None:
        for note in self._notes:
            self._say(f"note: {note}")

    def is_admins(self, path: Path) -> bool:
        content = files.read(path)
        return content is not None and _digest(content) not in self._digests(path)

    def put(
        self, path: Path, content: bytes, permissions: Permissions, then: Collection[str] = ()
    ) -> None:
        """Make the file so, whatever it holds. `then` are the restarts that a change calls for."""
        old, digest = files.read(path), _digest(content)
        if old == content:
            self.mend(path, permissions, then)
            if digest not in self._digests(path):
                self._record.written[str(path)] = [digest]
                self._save()
            return
        self._record.written[str(path)] = [digest, *([] if old is None else [_digest(old)])]
        self.expect(then)
        files.write(path.resolve(), content, permissions)
        self._record.written[str(path)] = [digest]
        self._save()
        self.did(f"{'wrote' if old is None else 'updated'} {path}")

    def offer(
        self,
        path: Path,
        content: bytes,
        permissions: Permissions = PUBLIC,
        then: Collection[str] = (),
    ) -> bool:
        """The same, unless the admin has written something else there."""
        if self.is_admins(path) and files.read(path) != content:
            return False
        self.put(path, content, permissions, then)
        return True

    def copy(
        self,
        path: Path,
        content: bytes,
        origin: object,
        permissions: Permissions = PUBLIC,
        then: Collection[str] = (),
    ) -> bool:
        """Offer a copy of a certificate or a token, and say if the admin's is another."""
        if not (taken := self.offer(path, content, permissions, then)):
            self.note(f"kept your {path}, which differs from {origin}")
        return taken

    def configure(
        self, path: Path, text: str, permissions: Permissions = PUBLIC, then: Collection[str] = ()
    ) -> None:
        """Offer a configuration file, and say how the admin's differs in more than comments."""
        if not self.offer(path, text.encode(), permissions, then):
            self.compare(path, text)

    def compare(self, path: Path, text: str) -> None:
        ours, theirs = _lines(text), _lines(path.read_text(errors="replace"))
        self.kept(path, list(_differences(ours, theirs)))

    def kept(self, path: Path, differences: list[str]) -> None:
        if differences:
            self.note("\n    ".join([f"kept your {path}, which", *differences]))

    def mend(self, path: Path, permissions: Permissions, then: Collection[str] = ()) -> None:
        if files.mend_secret(path, permissions):
            self.expect(then)
            mode, user, group = permissions
            self.did(f"gave {path} the owner {user}:{group} and the mode {mode:04o}")

    def expect(self, actions: Collection[str]) -> None:
        self._record.pending.update(actions)
        self._save()

    def is_pending(self, action: str) -> bool:
        return action in self._record.pending

    def settle(self, *actions: str) -> None:
        if self._record.pending.intersection(actions):
            self._record.pending.difference_update(actions)
            self._save()

    def _digests(self, path: Path) -> list[str]:
        return self._record.written.get(str(path), [])

    def _save(self) -> None:
        files.write(RECORD, msgspec.json.encode(self._record, order="sorted"), ROOT_ONLY)


@contextlib.contextmanager
def installing(say: Callable[[str], None]) -> Iterator[Installer]:
    """Runs take turns. The notes are shown even if the run fails."""
    if os.geteuid():
        raise FatalError("drmon setup must run as root")
    try:
        files.make_folder(ETC)
        with contextlib.ExitStack() as stack:
            lock = os.open(ETC, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            installer = Installer(say)
            stack.callback(installer.show_notes)
            yield installer
            if not installer.changed:
                say("nothing needed changing")
    except OSError as error:
        if not error.filename:
            raise
        raise FatalError(f"{error.filename}: {error.strerror}") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _lines(text: str) -> list[str]:
    lines = (" ".join(line.split()) for line in text.removeprefix("\ufeff").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _differences(ours: list[str], theirs: list[str]) -> Iterator[str]:
    for tag, a, b, c, d in difflib.SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if tag != "equal":
            yield from (f"lacks: {line}" for line in ours[a:b])
            yield from (f"adds:  {line}" for line in theirs[c:d])
