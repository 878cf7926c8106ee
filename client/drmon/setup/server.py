"""`drmon setup server`."""

import contextlib
import shutil
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from drmon.setup import authority, batch, mosquitto, names, prometheus, settings, systemd
from drmon.setup.authority import Authority
from drmon.setup.bundle import Role
from drmon.setup.certificates import Identity
from drmon.setup.files import ETC, SERVICE_SECRET
from drmon.setup.installer import Installer
from drmon.setup.systemd import DAEMON, SCHEDULER_AGENT, restart
from drmon_bus.access import DAEMON_LOGIN, SCHEDULER_LOGIN
from drmon_bus.errors import FatalError


def set_up_server(installer: Installer, given: Sequence[str]) -> list[str]:
    """Returns what to do next."""
    hosts = [names.server_name(name) for text in given for name in text.replace(",", " ").split()]
    cluster = settings.cluster(hosts[0] if hosts else names.server_name(socket.gethostname()))
    # Only a NATS cluster has several addresses.
    has_mosquitto = len(cluster.brokers) == 1
    if has_mosquitto:
        mosquitto.check()
    is_keyless = authority.CA_FILE.exists() and not authority.KEY_FILE.exists()
    if is_keyless and has_mosquitto and not (mosquitto.FOLDER / "broker.pem").exists():
        raise FatalError(
            f"{authority.CA_FILE} is of a CA whose key is not here; copy that key to "
            f"{authority.KEY_FILE}, or move the file away to start a new cluster"
        )
    batch.adopt_environment()
    scheduler = batch.find_scheduler()

    systemd.add_user(installer)
    ca = Authority.establish(installer, mosquitto.CA_COPY, restart(DAEMON))
    # An admin's address for users may be a proxy's, and then the name does no harm.
    addresses = [cluster.url, *(cluster.brokers if has_mosquitto else ())]
    hosts += [names.server_name(urlsplit(address).hostname or "") for address in addresses]
    # Nobody is sent to these other names, so they are not worth a complaint.
    hosts += _local_names() if ca.key else []
    identity = Identity("drmon-server", is_login=False, hosts=tuple(dict.fromkeys(hosts)))
    ca.provide(installer, ETC / "daemon", Identity(DAEMON_LOGIN), SERVICE_SECRET)
    ca.provide(installer, ETC / "http", identity, SERVICE_SECRET, restart(DAEMON))
    if has_mosquitto:
        mosquitto.install(installer, ca, identity)

    units = [DAEMON]
    systemd.add_unit(installer, DAEMON)
    is_elsewhere = authority.issued_logins(Role.SCHEDULER) or not ca.key
    if scheduler and (systemd.is_enabled(SCHEDULER_AGENT) or not is_elsewhere):
        secret = batch.prepare_scheduler_agent(installer, scheduler)
        login = Identity(SCHEDULER_LOGIN)
        ca.provide(installer, ETC / "scheduler", login, secret, restart(SCHEDULER_AGENT))
        units.append(SCHEDULER_AGENT)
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


def _local_names() -> list[str]:
    found = []
    with contextlib.suppress(FatalError):
        own = names.server_name(socket.gethostname())
        found = [own, own.partition(".")[0]]
    return [*found, "localhost", "127.0.0.1"]
