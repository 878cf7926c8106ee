"""Writes files atomically with their owners and modes, and reads the files that drmon ships."""

import grp
import os
import pwd
from pathlib import Path
from typing import NamedTuple

ETC = Path("/etc/drmon")


class Permissions(NamedTuple):
    mode: int
    user: str = "root"
    group: str = "root"

    def ids(self) -> tuple[int, int]:
        return pwd.getpwnam(self.user).pw_uid, grp.getgrnam(self.group).gr_gid


PUBLIC = Permissions(0o644)
ROOT_ONLY = Permissions(0o600)
SERVICE_SECRET = Permissions(0o640, group="drmon")


def group_of(user: str) -> str | None:
    """The user's primary group, or None if there is no such user."""
    try:
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    except KeyError:
        return None


def shipped(name: str) -> str:
    """A file under systemd/ or deploy/, from the wheel or from a checkout."""
    package = Path(__file__).parents[1]
    share = package / "share" if (package / "share").is_dir() else package.parents[1]
    return (share / name).read_text()


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def make_folder(path: Path, permissions: Permissions | None = None) -> None:
    """Create a folder if it is missing. Missing parents get the mode 755."""
    if path.is_dir():
        return
    make_folder(path.parent)
    # Rename it into place once it has its owner, so that an interrupted run leaves no folder with
    # the wrong one.
    temporary = path.with_name(f".{path.name}.new")
    temporary.mkdir(0o700, exist_ok=True)
    _apply(temporary, permissions or Permissions(0o755))
    temporary.rename(path)


def write(path: Path, content: bytes, permissions: Permissions) -> None:
    """Replace a file atomically. It is never visible half written, or with a looser mode."""
    make_folder(path.parent)
    temporary = path.with_name(f".{path.name}.new")
    temporary.unlink(missing_ok=True)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            _apply(file.fileno(), permissions)
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def fix_secret_permissions(path: Path, permissions: Permissions) -> bool:
    """Fix a secret that is open to all, or that only root can read though a service needs it.

    Any other owner or mode is left as the admin's choice, and so is a symlink's target. Returns
    whether the file was changed.
    """
    now, (uid, gid) = path.stat(), permissions.ids()
    exposed = now.st_mode & 0o007
    withheld = (uid and not now.st_uid) or (gid and not now.st_gid and not now.st_uid)
    if permissions.mode & 0o007 or path.is_symlink() or not (exposed or withheld):
        return False
    _apply(path, permissions)
    return True


def _apply(target: Path | int, permissions: Permissions) -> None:
    os.chown(target, *permissions.ids())
    os.chmod(target, permissions.mode)
