"""Checks a service's state directory and secrets."""

import os
import pwd
import shutil
import stat
import subprocess
from collections.abc import Iterator

from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.settings import DaemonSettings, ServiceSettings

LEAST_FREE = 100 * 2**20
#: The user that the systemd units name.
SERVICE_USER = "drmon"


def check_readable(settings: ServiceSettings) -> Iterator[Finding]:
    """For root, who can read a key that the service cannot."""
    try:
        user = pwd.getpwnam(SERVICE_USER)
    except KeyError:
        cure = "install drmon.sysusers and run systemd-sysusers; see docs/admin/install.md"
        yield Finding(Grade.FAIL, "user", f"there is no user {SERVICE_USER}", cure)
        return
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    for name in settings.__struct_fields__:
        if name.endswith("_file") and (path := getattr(settings, name)):
            # The kernel's verdict also covers the folders above, and ACLs.
            probe = subprocess.run(
                ["test", "-r", path], user=user.pw_uid, group=user.pw_gid, extra_groups=groups
            )
            if probe.returncode:
                text = f"the user {SERVICE_USER} cannot read {path}"
                cure = f"give it the group {SERVICE_USER} and the mode 640, and check its folders"
                yield Finding(Grade.FAIL, "secrets", text, cure)


def _secrets(settings: ServiceSettings) -> Iterator[str]:
    """With no file of its own, a key is in the certificate's."""
    yield from (settings.password_file, settings.key_file or settings.cert_file)
    if isinstance(settings, DaemonSettings):
        yield from (
            settings.http_token_file,
            settings.proxy_token_file,
            settings.metrics_token_file,
        )
        yield settings.http_key_file or settings.http_cert_file


def check_files(settings: ServiceSettings) -> Iterator[Finding]:
    for secret in dict.fromkeys(_secrets(settings)):
        path = os.path.expanduser(secret)
        if os.path.isfile(path) and os.stat(path).st_mode & stat.S_IROTH:
            yield Finding(Grade.WARN, "secrets", f"anyone may read {path}", f"chmod o-r {path}")
    wanted = settings.state_path.absolute()
    nearest = next(place for place in (wanted, *wanted.parents) if os.path.exists(place))
    cure = "choose another with --state-dir"
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        text = f"this user cannot keep files in {wanted}"
        yield Finding(Grade.FAIL, "state", text, f"give it to the service's user, or {cure}")
    elif (free := shutil.disk_usage(nearest).free) < LEAST_FREE:
        text = f"{wanted} has only {free // 2**20} MiB free"
        yield Finding(Grade.WARN, "state", text, f"make room, or {cure}")
    else:
        yield Finding(Grade.OK, "state", f"{wanted} can be written")
