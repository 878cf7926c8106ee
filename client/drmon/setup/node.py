"""`drmon setup node` and `drmon setup remove`, which run on the server."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from drmon.setup import authority, batch_system, bundle, files, mosquitto, names, settings, systemd
from drmon.setup.authority import Authority
from drmon.setup.bundle import Bundle, Manifest, Role
from drmon.setup.certificates import Identity
from drmon.setup.files import ROOT_ONLY, Permissions
from drmon.setup.installer import Installer
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import SCHEDULER_LOGIN


def make_bundles(
    installer: Installer, lists: Sequence[str], role: Role, folder: Path, from_scheduler: bool
) -> list[str]:
    """Write each node's bundle, and return the next steps. All names are checked first."""
    given = names.expand(lists)
    if role is Role.NATS:
        given = [names.server_name(name) for name in given]
    nodes = {names.login_of(name): name for name in given}
    ca, cluster = Authority.load(), _cluster()
    if from_scheduler:
        batch_system.adopt_environment()
        for name in batch_system.list_machines():
            try:
                nodes[names.login_of(name)] = name
            except FatalError as error:
                installer.note(f"left out: {error}")
    if not nodes:
        raise FatalError("name the nodes, as in node[001-200], or give --from-scheduler")
    paths = {login: folder / f"{login}.tar" for login in nodes}
    for path in paths.values():
        _check_replaceable(path)

    known = set(authority.issued_logins(role))
    logins = {
        login: () if role is Role.LOGIN else ca.issue(role, login, _identity(role, login, name))
        for login, name in nodes.items()
    }
    peers = tuple(map(unquote, authority.issued_logins(Role.NATS)))
    listed = (peers, tuple(authority.issued_logins(Role.COMPUTE))) if role is Role.NATS else ()
    trusted = authority.CA_FILE.read_bytes()
    files.make_folder(folder, Permissions(0o700))
    for login, name in nodes.items():
        manifest = Manifest(bundle.FORMAT, role, name, cluster, *listed)
        packed = bundle.pack(Bundle(manifest, trusted, *logins[login]))
        if files.read(paths[login]) != packed or paths[login].stat().st_mode & 0o077:
            files.write(paths[login], packed, ROOT_ONLY)
    first, *others = paths.values()
    rest = f" and {len(others):,} more" if others else ""
    installer.log_change(f"made {first}{rest}, for the role {role}")

    if role is Role.NATS:
        ca.issue("observer", names.OBSERVER_LOGIN, Identity(names.OBSERVER_LOGIN))
    elif role is Role.COMPUTE and nodes.keys() - known:
        _note_nats(installer)
    elif role is Role.SCHEDULER and systemd.is_enabled(systemd.SCHEDULER_AGENT):
        installer.note(
            "a cluster has one scheduler agent; to move it from here, first run "
            f"systemctl disable --now {systemd.SCHEDULER_AGENT}"
        )
    target = shlex.quote(f"root@{next(iter(nodes.values()))}")
    step = f"ssh {target} drmon setup join - <{shlex.quote(str(first))}"
    return [step + (", and so on for each" if others else "")]


def remove_nodes(installer: Installer, lists: Sequence[str]) -> list[str]:
    """Revoke every certificate that these machines were given, and return the next steps."""
    logins = [names.login_of(name) for name in names.expand(lists)]
    ca = Authority.load()
    issued = []
    for login in logins:
        pairs = [authority.issued_files(role, login) for role in (Role.COMPUTE, Role.SCHEDULER)]
        if not (found := [pair for pair in pairs if pair[0].exists()]):
            raise FatalError(f"{unquote(login)} has no certificate in {pairs[0][0].parent}")
        issued += found
    if not issued:
        raise FatalError("name the nodes, as in node[001-200]")
    if has_mosquitto := _cluster().has_mosquitto:
        # Revoking may renew the CA. Record Mosquitto's copy as setup's own first, or it would be
        # kept as the admin's.
        mosquitto.configure(installer)
    ca.revoke(installer, issued)
    if has_mosquitto:
        mosquitto.configure(installer)
        systemd.start(installer, mosquitto.UNIT)
        if not mosquitto.checks_revocations():
            raise FatalError(
                f"the certificates still work: add the crlfile line to {mosquitto.CONF}, "
                "below `listener 8883`, and run this again"
            )
    for certificate, _ in issued:
        certificate.unlink()
    installer.log_change(f"revoked the certificates of {', '.join(lists)}")
    _note_nats(installer)
    return [f"drmon retire {shlex.quote(unquote(logins[0]))}, to forget a machine that is gone"]


def _cluster() -> settings.Cluster:
    cluster = settings.cluster()
    if not (cluster.brokers and cluster.url):
        raise FatalError(
            f"{settings.FILE} lacks an mqtts:// broker or an https:// url to send nodes to; "
            "drmon setup server says what to add"
        )
    return cluster


def _identity(role: Role, login: str, name: str) -> Identity:
    if role is Role.NATS:
        return Identity(names.NATS_LOGIN, hosts=(name,))
    return Identity(SCHEDULER_LOGIN if role is Role.SCHEDULER else login)


def _check_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            # A tar file begins with its first member's name.
            if file.read(12) != b"bundle.json\0":
                raise FatalError(f"{path} exists and is not a bundle; choose another --output")


def _note_nats(installer: Installer) -> None:
    if peers := authority.issued_logins(Role.NATS):
        installer.note(
            "NATS has a list of the nodes: run drmon setup node --role nats "
            f"{' '.join(map(unquote, peers))} again, and join each with its bundle"
        )
