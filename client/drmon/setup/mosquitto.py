"""Sets Mosquitto up with the shipped configuration, ACLs and descriptor limit."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from drmon.setup import files, systemd
from drmon.setup.authority import CA_FILE, REVOKED_FILE, Authority
from drmon.setup.certificates import Identity
from drmon.setup.files import PUBLIC, Permissions
from drmon.setup.installer import Installer
from drmon_bus.errors import FatalError

UNIT = "mosquitto"
MAIN = Path("/etc/mosquitto/mosquitto.conf")
CONF = MAIN.parent / "conf.d/drmon-tls.conf"
FOLDER = MAIN.parent / "drmon"
CA_COPY = FOLDER / "ca.pem"

_RESTART = systemd.restart(UNIT)
#: With per_listener_settings, these options apply only to the listener above them.
_SECURITY = ("acl_file", "allow_anonymous", "auth_plugin", "password_file", "plugin", "psk_file")


class _Option(NamedTuple):
    file: Path
    name: str
    value: str


def check() -> None:
    """Refuse, before any change, if adding drmon's file would stop a broker that others use."""
    if not MAIN.exists() or not files.group_of("mosquitto"):
        raise FatalError("Mosquitto is not installed; install the package mosquitto first")
    if CONF.exists():
        return
    per_listener = after_ours = own_listener = False
    for file, name, value in _options():
        if file == CONF:
            after_ours, own_listener = True, False
        elif name == "per_listener_settings":
            per_listener = value == "true"
        elif name in ("listener", "port"):
            own_listener = True
            if (port := value.partition(" ")[0]) in ("8883", "8884"):
                raise FatalError(f"{file} already listens on port {port}, which drmon needs")
        elif name in _SECURITY and not (own_listener if after_ours else per_listener):
            raise FatalError(
                f"{file} sets {name} for all ports, and drmon's need their own; start {MAIN} "
                f"with `per_listener_settings true`, and put {name} below its listener"
            )


def install(installer: Installer, authority: Authority, identity: Identity) -> None:
    group = files.group_of("mosquitto") or "root"
    files.make_folder(FOLDER, Permissions(0o750, group=group))
    secret = Permissions(0o640, group=group)
    authority.ensure_certificate(installer, FOLDER / "broker", identity, secret, _RESTART)
    # Newer releases of Mosquitto warn unless it owns these files and others cannot read them.
    own = Permissions(0o640, "mosquitto", group)
    for name in ("services.acl", "users.acl"):
        text = files.shipped(f"deploy/mosquitto/{name}")
        if installer.is_admin_file(FOLDER / name):
            installer.note_differences(FOLDER / name, text)
        else:
            installer.put(FOLDER / name, text.encode(), own, _RESTART)
    if not (passwords := FOLDER / "users.passwords").exists():
        installer.put(passwords, b"", own, _RESTART)
    configure(installer)
    limit = files.shipped("deploy/mosquitto/systemd-drop-in.conf")
    systemd.add_drop_in(installer, UNIT, "drmon", limit)
    if not _is_included():
        installer.add_pending(_RESTART)
        with MAIN.open("a") as main:
            main.write(f"\ninclude_dir {CONF.parent}\n")
        installer.log_change(f"added include_dir to {MAIN}")
    for file, name, value in _options():
        if file != CONF and name in ("listener", "port"):
            installer.note(
                f"{file} has `{name} {value}`, where drmon's ACLs do not hold: unless it has its "
                "own, whoever gets in there can read every job and send false reports"
            )


def configure(installer: Installer) -> None:
    """Install drmon's configuration file, the CA's certificate and the revocation list."""
    trusts_only_ours = installer.put_copy(CA_COPY, CA_FILE.read_bytes(), CA_FILE, actions=_RESTART)
    text = files.shipped("deploy/mosquitto/drmon-tls.conf")
    if revoked := files.read(REVOKED_FILE):
        installer.put(FOLDER / "revoked.pem", revoked, PUBLIC, _RESTART)
        # With a crlfile, Mosquitto refuses logins from any CA that has no revocation list.
        if trusts_only_ours or checks_revocations():
            text = text.replace("\n#crlfile ", "\ncrlfile ")
    installer.put_config(CONF, text, actions=_RESTART)


def checks_revocations() -> bool:
    return any(option.name == "crlfile" for option in _read(CONF))


def _is_included() -> bool:
    return any(name == "include_dir" and Path(at) == CONF.parent for _, name, at in _read(MAIN))


def _options() -> Iterator[_Option]:
    """Every option in the order that Mosquitto reads them, with one blank for drmon's file."""
    added = [] if _is_included() else [_Option(MAIN, "include_dir", str(CONF.parent))]
    for option in (*_read(MAIN), *added):
        if option.name != "include_dir":
            yield option
            continue
        folder = Path(option.value)
        included = {*folder.glob("*.conf"), *([CONF] if folder == CONF.parent else [])}
        for file in sorted(included, key=lambda file: (file.name.lower(), file.name)):
            yield from [_Option(CONF, "", "")] if file == CONF else _read(file)


def _read(file: Path) -> Iterator[_Option]:
    for line in (files.read(file) or b"").decode(errors="replace").splitlines():
        if (words := line.split()) and not words[0].startswith("#"):
            yield _Option(file, words[0], " ".join(words[1:]))
