"""`drmon setup server`."""

import contextlib
import shutil
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from drmon.setup import authority, batch_system, mosquitto, names, prometheus, settings, systemd
from drmon.setup.authority import Authority
from drmon.setup.bundle import Role
from drmon.setup.certificates import Identity
from drmon.setup.files import ETC, SERVICE_SECRET
from drmon.setup.installer import Installer
from drmon.setup.systemd import DAEMON, SCHEDULER_AGENT, restart
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import DAEMON_LOGIN, SCHEDULER_LOGIN


def set_up_server(installer: Installer, given: Sequence[str]) -> list[str]:
    """Install the CA, the broker and the services, and return the next steps to suggest."""
    hosts = [names.server_name(name) for text in given for name in text.replace(",", " ").split()]
    cluster = settings.cluster(hosts[0] if hosts else _usual_name())
    has_mosquitto = cluster.has_mosquitto
    if has_mosquitto:
        mosquitto.check()
    _check_authority(has_mosquitto)
    batch_system.adopt_environment()
    scheduler = batch_system.find_system()

    systemd.add_user(installer)
    ca = Authority.load_or_create(installer, mosquitto.CA_COPY, restart(DAEMON))
    # The URL may be a proxy's. Having the proxy's name in the certificate does no harm.
    addresses = [cluster.url, *(cluster.brokers if has_mosquitto else ())]
    in_use = [names.server_name(urlsplit(address).hostname or "") for address in addresses]
    if hosts and not set(hosts) & set(in_use):
        installer.note(
            f"nodes are still sent to {in_use[-1]}; to send them to {hosts[0]}, change broker "
            f"and url in {settings.FILE}, and make the bundles again"
        )
    hosts += in_use
    # No client needs the local names, so they are added only if the CA can sign. Otherwise their
    # absence would cause a note.
    hosts += _local_names() if ca.key else []
    identity = Identity("drmon-server", is_login=False, hosts=tuple(dict.fromkeys(hosts)))
    ca.ensure_certificate(installer, ETC / "daemon", Identity(DAEMON_LOGIN), SERVICE_SECRET)
    ca.ensure_certificate(installer, ETC / "http", identity, SERVICE_SECRET, restart(DAEMON))
    if has_mosquitto:
        mosquitto.install(installer, ca, identity)

    units = [DAEMON]
    systemd.add_unit(installer, DAEMON)
    is_elsewhere = not systemd.is_enabled(SCHEDULER_AGENT) and _may_be_elsewhere(installer, ca)
    if scheduler and not is_elsewhere:
        secret = batch_system.prepare_scheduler_agent(installer, scheduler)
        login = Identity(SCHEDULER_LOGIN)
        ca.ensure_certificate(installer, ETC / "scheduler", login, secret, restart(SCHEDULER_AGENT))
        units.append(SCHEDULER_AGENT)
    elif scheduler:
        installer.note(
            f"left {SCHEDULER_AGENT} off, as another machine may run it; if none does, "
            "enable it here and run this again"
        )
    sections = ["daemon", "client", *(["scheduler"] if SCHEDULER_AGENT in units else [])]
    settings.install(installer, cluster, sections, restart(*units))
    prometheus.install(installer, cluster)
    systemd.start(installer, *([mosquitto.UNIT] if has_mosquitto else []), *units)

    if not ca.key:
        installer.note(f"to make bundles, first copy the CA's key to {authority.KEY_FILE}")
    if not shutil.which("munge"):
        installer.note(
            "munge is not installed, so the daemon can name only the users of this machine; "
            "on other machines they need munge, with the same key as here"
        )
    steps = [f"drmon setup node {'--from-scheduler' if scheduler else 'NAME...'}"]
    if not scheduler and not is_elsewhere:
        steps.append("drmon setup node --role scheduler SUBMIT_HOST, as no batch system is here")
    return [*steps, f"give Prometheus the scrape job in {prometheus.CONFIG}"]


def _check_authority(has_mosquitto: bool) -> None:
    """Refuse a CA that has no key, unless the server's certificates already exist."""
    traces = [str(path) for path in (authority.CA_FILE, mosquitto.CA_COPY) if path.exists()]
    needed = [ETC / "http.pem", *([mosquitto.FOLDER / "broker.pem"] if has_mosquitto else [])]
    if traces and not authority.KEY_FILE.exists() and not all(path.exists() for path in needed):
        raise FatalError(
            f"the key of the CA in {traces[0]} is not here; copy it to {authority.KEY_FILE} or, "
            f"to start a new cluster, move away {ETC} and {mosquitto.FOLDER}"
        )


def _may_be_elsewhere(installer: Installer, ca: Authority) -> bool:
    """Whether a bundle or a manual install may have put the scheduler agent on another machine."""
    by_hand = not ca.key or installer.is_admin_file(authority.KEY_FILE)
    by_hand |= installer.is_admin_file(settings.FILE) and systemd.is_enabled(DAEMON)
    return by_hand or bool(authority.issued_logins(Role.SCHEDULER))


def _usual_name() -> str:
    """The first name in the server's certificate, if it has one, or else the host name."""
    served = authority.hosts_in(ETC / "http.pem")
    return names.server_name(served[0] if served else socket.gethostname())


def _local_names() -> list[str]:
    found = []
    with contextlib.suppress(FatalError):
        own = names.server_name(socket.gethostname())
        found = [own, own.partition(".")[0]]
    return [*found, "localhost", "127.0.0.1"]
