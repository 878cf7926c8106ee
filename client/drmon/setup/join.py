"""`drmon setup join`, which runs on a node."""

import shutil
import socket
from pathlib import Path

from drmon.setup import authority, batch_system, certificates, files, nats, settings, systemd
from drmon.setup.bundle import Bundle, Role
from drmon.setup.files import ETC, PUBLIC, SERVICE_SECRET, Permissions
from drmon.setup.installer import Actions, Installer
from drmon.setup.systemd import HOST_AGENT, SCHEDULER_AGENT, restart
from drmon_bus.config.settings import HostSettings
from drmon_bus.errors import FatalError


def join(installer: Installer, bundle: Bundle, claimed: str | None) -> list[str]:
    """Install a bundle, and return the next steps to suggest. `claimed` is the value of --name."""
    manifest = bundle.manifest
    settings.current(HostSettings)
    batch_system.adopt_environment()
    _check_cluster(installer, bundle)
    if manifest.role is Role.LOGIN:
        _install_common(installer, bundle, "client", ())
        if not shutil.which("munge"):
            installer.note("munge is not installed, so the daemon cannot name this host's users")
        return ["drmon jobs"]
    if manifest.role is Role.COMPUTE:
        _join_compute(installer, bundle, claimed)
    elif manifest.role is Role.SCHEDULER:
        _join_scheduler(installer, bundle, claimed)
    else:
        _join_nats(installer, bundle, claimed)
    return ["drmon machines, on the server"]


def _join_compute(installer: Installer, bundle: Bundle, claimed: str | None) -> None:
    name = bundle.manifest.name
    found, is_certain = batch_system.own_name()
    configured = installer.is_admin_file(settings.FILE) and settings.current(HostSettings).name
    if configured and configured != name:
        raise FatalError(f"this bundle is for {name}, but {settings.FILE} names {configured}")
    if claimed or name != settings.current(HostSettings).name:
        _check_name(name, claimed, found, exactly=is_certain)
    systemd.add_user(installer)
    systemd.add_unit(installer, HOST_AGENT)
    batch_system.save_environment(installer, HOST_AGENT)
    _install_login(installer, bundle, ETC / "host", SERVICE_SECRET, restart(HOST_AGENT))
    # The broker drops what an agent sends under any name but its certificate's, so set the name if
    # the agent would choose another.
    pinned = name if configured or found != name else ""
    _install_common(installer, bundle, "host", restart(HOST_AGENT), pinned)
    systemd.start(installer, HOST_AGENT)


def _join_scheduler(installer: Installer, bundle: Bundle, claimed: str | None) -> None:
    _check_name(bundle.manifest.name, claimed, socket.gethostname())
    if not (scheduler := batch_system.find_system()):
        raise FatalError(
            "found no batch system here; install its commands, or set SGE_ROOT, SLURM_CONF or "
            f"CONDOR_CONFIG in {batch_system.ENVIRONMENT}"
        )
    systemd.add_user(installer)
    secret = batch_system.prepare_scheduler_agent(installer, scheduler)
    _install_login(installer, bundle, ETC / "scheduler", secret, restart(SCHEDULER_AGENT))
    _install_common(installer, bundle, "scheduler", restart(SCHEDULER_AGENT))
    systemd.start(installer, SCHEDULER_AGENT)


def _join_nats(installer: Installer, bundle: Bundle, claimed: str | None) -> None:
    manifest, actions = bundle.manifest, restart(nats.UNIT)
    _check_name(manifest.name, claimed, socket.gethostname())
    _install_login(installer, bundle, nats.FOLDER / "nats", nats.key_permissions(), actions)
    installer.put_copy(nats.FOLDER / "ca.pem", bundle.ca, "the bundle's", actions=actions)
    nats.install(installer, manifest.name, manifest.peers, manifest.logins)
    systemd.start(installer, nats.UNIT)


def _check_name(name: str, claimed: str | None, found: str, *, exactly: bool = False) -> None:
    """Refuse a bundle that was made for another machine.

    A host name may lack its domain. In a chroot, the host name is the image builder's and is not
    checked.
    """
    if claimed:
        if claimed != name:
            raise FatalError(f"this bundle is for {name}, not for {claimed}")
        return
    shorter, longer = sorted((f"{name}.".lower(), f"{found}.".lower()), key=len)
    if not (name == found if exactly else longer.startswith(shorter)) and not systemd.in_chroot():
        who = "the batch system calls this machine" if exactly else "this machine is"
        raise FatalError(
            f"this bundle is for {name}, but {who} {found}; take that one's bundle, "
            f"or give --name {name} if this is {name}"
        )


def _check_cluster(installer: Installer, bundle: Bundle) -> None:
    """A node may move to another cluster, but no bundle replaces a server's CA or the admin's."""
    path = authority.CA_FILE
    if not (content := files.read(path)):
        return
    ours = certificates.load_certificates(content, path)
    theirs = certificates.load_certificates(bundle.ca, "the bundle")
    if any(one.public_key() == other.public_key() for one in ours for other in theirs):
        return
    if authority.KEY_FILE.exists():
        raise FatalError("this machine is the server of another cluster than the bundle's")
    if installer.is_admin_file(path):
        raise FatalError(f"your {path} is another CA than the bundle's; move it away to go on")


def _install_common(
    installer: Installer, bundle: Bundle, section: str, actions: Actions, name: str | None = None
) -> None:
    cluster = bundle.manifest.cluster
    if authority.KEY_FILE.exists():
        # The server's own CA and settings are the source of the bundles, so they are not replaced.
        cluster = settings.cluster()
    else:
        installer.put_copy(authority.CA_FILE, bundle.ca, "the bundle's", actions=actions)
    settings.install(installer, cluster, dict.fromkeys((section, "client")), actions, name)


def _install_login(
    installer: Installer, bundle: Bundle, stem: Path, secret: Permissions, actions: Actions
) -> None:
    pair = {stem.with_suffix(".key"): bundle.key, stem.with_suffix(".pem"): bundle.certificate}
    key_file, pem_file = pair
    if any(installer.is_admin_file(path) and files.read(path) != pair[path] for path in pair):
        installer.note(f"kept your {pem_file} and {key_file}; delete both to take the bundle's")
        return
    installer.put(key_file, bundle.key, secret, actions)
    installer.put(pem_file, bundle.certificate, PUBLIC, actions)
