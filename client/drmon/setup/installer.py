"""Changes files for one setup command, keeps the admin's edits, and tracks pending restarts.

A file whose content setup did not write is "the admin's". The `actions` of a change are the systemd
actions that it needs, such as `restart mosquitto`. They stay pending, across runs, until
`systemd.start` has done them.
"""

import contextlib
import difflib
import fcntl
import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import click
import msgspec

from drmon.setup import files
from drmon.setup.files import ETC, PUBLIC, ROOT_ONLY, Permissions
from drmon_bus.errors import FatalError

Actions = Collection[str]

STATE_FILE = ETC / "setup.json"


class SetupState(msgspec.Struct):
    """The content of setup.json. Saved before each change, so the next run can finish this one."""

    #: By path, the digests of the content that setup wrote.
    written: dict[str, list[str]] = {}
    #: The actions that are still to be done.
    pending: set[str] = set()


class Installer:
    def __init__(self) -> None:
        self.changed = False
        self._notes: list[str] = []
        try:
            self._state = msgspec.json.decode(files.read(STATE_FILE) or b"{}", type=SetupState)
        except msgspec.DecodeError:
            raise FatalError(f"{STATE_FILE} is damaged; delete it and run this again") from None

    def log_change(self, text: str) -> None:
        self.changed = True
        echo(text)

    def note(self, text: str) -> None:
        """Record something for the admin to know or to do. Notes are shown at the end."""
        if text not in self._notes:
            self._notes.append(text)

    def show_notes(self) -> None:
        for note in self._notes:
            echo(f"note: {note}")

    def is_admin_file(self, path: Path) -> bool:
        content = files.read(path)
        return content is not None and _digest(content) not in self._digests(path)

    def put(
        self, path: Path, content: bytes, permissions: Permissions, actions: Actions = ()
    ) -> None:
        """Write the file, even if the admin has edited it."""
        old, digest = files.read(path), _digest(content)
        if old == content:
            self.fix_permissions(path, permissions, actions)
            if digest not in self._digests(path):
                self._state.written[str(path)] = [digest]
                self._save()
            return
        self._state.written[str(path)] = [digest, *([] if old is None else [_digest(old)])]
        self.add_pending(actions)
        files.write(path.resolve(), content, permissions)
        self._state.written[str(path)] = [digest]
        self._save()
        self.log_change(f"{'wrote' if old is None else 'updated'} {path}")

    def put_unless_edited(
        self, path: Path, content: bytes, permissions: Permissions = PUBLIC, actions: Actions = ()
    ) -> bool:
        """Write the file unless it is the admin's. Returns whether it now has this content."""
        if self.is_admin_file(path) and files.read(path) != content:
            return False
        self.put(path, content, permissions, actions)
        return True

    def put_copy(
        self,
        path: Path,
        content: bytes,
        origin: object,
        permissions: Permissions = PUBLIC,
        actions: Actions = (),
    ) -> bool:
        """Write a copy of a certificate or a token, or note that the admin's file differs."""
        if not (taken := self.put_unless_edited(path, content, permissions, actions)):
            self.note(f"kept your {path}, which differs from {origin}")
        return taken

    def put_config(self, path: Path, text: str, actions: Actions = ()) -> None:
        """Write a configuration file, or note how the admin's differs, ignoring comments."""
        if not self.put_unless_edited(path, text.encode(), PUBLIC, actions):
            self.note_differences(path, text)

    def note_differences(self, path: Path, text: str) -> None:
        ours, theirs = _lines(text), _lines(path.read_text(errors="replace"))
        self.note_kept(path, list(_differences(ours, theirs)))

    def note_kept(self, path: Path, differences: list[str]) -> None:
        if differences:
            self.note("\n    ".join([f"kept your {path}, which", *differences]))

    def fix_permissions(self, path: Path, permissions: Permissions, actions: Actions = ()) -> None:
        if files.fix_secret_permissions(path, permissions):
            self.add_pending(actions)
            mode, user, group = permissions
            self.log_change(f"gave {path} the owner {user}:{group} and the mode {mode:04o}")

    def add_pending(self, actions: Actions) -> None:
        self._state.pending.update(actions)
        self._save()

    def is_pending(self, action: str) -> bool:
        return action in self._state.pending

    def clear_pending(self, *actions: str) -> None:
        if self._state.pending.intersection(actions):
            self._state.pending.difference_update(actions)
            self._save()

    def _digests(self, path: Path) -> list[str]:
        return self._state.written.get(str(path), [])

    def _save(self) -> None:
        files.write(STATE_FILE, msgspec.json.encode(self._state, order="sorted"), ROOT_ONLY)


def run(command: Callable[[Installer], list[str]]) -> None:
    """Run a command under a lock. Show its notes, even if it fails, and then its next steps."""
    if os.geteuid():
        raise FatalError("drmon setup must run as root")
    try:
        files.make_folder(ETC)
        with contextlib.ExitStack() as stack:
            lock = os.open(ETC, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            installer = Installer()
            stack.callback(installer.show_notes)
            steps = command(installer)
            if not installer.changed:
                echo("nothing needed changing")
    except OSError as error:
        if not error.filename:
            raise
        raise FatalError(f"{error.filename}: {error.strerror}") from None
    for step in steps:
        echo(f"next: {step}")


def echo(line: str) -> None:
    """Ignore a closed pipe, so that piping to `head` cannot stop a setup half way."""
    with contextlib.suppress(BrokenPipeError):
        click.echo(line)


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
