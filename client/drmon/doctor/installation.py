"""Checks a service's installation: its files, its running process and its privileges."""

import contextlib
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from drmon.doctor.findings import Finding, Grade
from drmon_agents.files import text_of
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_bus.config.settings import DaemonSettings, ServiceSettings

MIN_FREE_BYTES = 100 * 2**20
#: The user that the systemd units name.
SERVICE_USER = "drmon"
#: In seconds. A process's start time is derived from the boot time, which is cut to a second.
_START_TIME_TOLERANCE = 2
_CAPABILITIES = {"CAP_DAC_READ_SEARCH": 2, "CAP_SYS_PTRACE": 19}
_UNIT_HINT = "the unit drmon-host-agent.service grants them"


def check_readable(settings: ServiceSettings) -> Iterator[Finding]:
    """Check that the service's user can read its files. Only root can run this check."""
    try:
        user = pwd.getpwnam(SERVICE_USER)
    except KeyError:
        fix = "install drmon.sysusers and run systemd-sysusers; see docs/admin/install.md"
        yield Finding(Grade.FAIL, "user", f"there is no user {SERVICE_USER}", fix)
        return
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    for name in settings.__struct_fields__:
        if name.endswith("_file") and (path := getattr(settings, name)):
            # Running `test` as that user also covers the parent folders and ACLs.
            probe = subprocess.run(
                ["test", "-r", path], user=user.pw_uid, group=user.pw_gid, extra_groups=groups
            )
            if probe.returncode:
                text = f"the user {SERVICE_USER} cannot read {path}"
                fix = f"give it the group {SERVICE_USER} and the mode 640, and check its folders"
                yield Finding(Grade.FAIL, "secrets", text, fix)


def _secrets(settings: ServiceSettings) -> Iterator[str]:
    """The paths of the service's secrets. With no key file, the certificate's file has the key."""
    yield from (settings.password_file, settings.key_file or settings.cert_file)
    if isinstance(settings, DaemonSettings):
        yield from (settings.http_token_file, settings.proxy_token_file)
        yield settings.metrics_token_file
        yield settings.http_key_file or settings.http_cert_file


def check_files(settings: ServiceSettings) -> Iterator[Finding]:
    for secret in dict.fromkeys(_secrets(settings)):
        path = os.path.expanduser(secret)
        if os.path.isfile(path) and os.stat(path).st_mode & stat.S_IROTH:
            yield Finding(Grade.WARN, "secrets", f"anyone may read {path}", f"chmod o-r {path}")
    wanted = settings.state_path.absolute()
    nearest = next(place for place in (wanted, *wanted.parents) if os.path.exists(place))
    fix = "choose another with --state-dir"
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        text = f"this user cannot keep files in {wanted}"
        yield Finding(Grade.FAIL, "state", text, f"give it to the service's user, or {fix}")
    elif (free := shutil.disk_usage(nearest).free) < MIN_FREE_BYTES:
        text = f"{wanted} has only {free // 2**20} MiB free"
        yield Finding(Grade.WARN, "state", text, f"make room, or {fix}")
    else:
        yield Finding(Grade.OK, "state", f"{wanted} can be written")


def main_process(unit: str) -> psutil.Process | None:
    """The unit's oldest Python process. A wrapper may start before it, and commands after it."""
    found = [
        process
        for process in psutil.process_iter(["cmdline", "create_time"])
        if os.path.basename((process.info["cmdline"] or [""])[0]).startswith("python")
        and f"/{unit}\n" in text_of(Path("/proc", str(process.pid), "cgroup")) + "\n"
    ]
    return min(found, key=lambda process: process.info["create_time"], default=None)


def check_program(unit: str) -> Iterator[Finding]:
    """Check that the unit runs this installation of drmon, and has restarted since an upgrade."""
    if not (process := main_process(unit)):
        return
    with contextlib.suppress(OSError):
        theirs, ours = Path(process.info["cmdline"][0]).parent.parent, Path(sys.prefix)
        if theirs.resolve() != ours.resolve():
            text = f"{unit} runs the drmon in {theirs}, and this one is in {ours}"
            fix = f"restart it; if that does not help, see `systemctl cat {unit}`"
            yield Finding(Grade.WARN, "program", text, fix)
        elif process.info["create_time"] + _START_TIME_TOLERANCE < os.stat(__file__).st_ctime:
            text = f"{unit} has run since before this drmon was installed"
            yield Finding(Grade.WARN, "program", text, f"systemctl restart {unit}")
        else:
            yield Finding(Grade.OK, "program", f"{unit} runs this drmon")


def check_privileges() -> Iterator[Finding]:
    """Check the running host agent's capabilities or, if none runs, this process's."""
    agent = process.pid if (process := main_process("drmon-host-agent.service")) else None
    who = f"the running agent (pid {agent})" if agent else "an agent started like this command"
    status = text_of(Path("/proc", str(agent or os.getpid()), "status"))
    mask = int(found[1], 16) if (found := re.search(r"CapEff:\s*(\w+)", status)) else 0
    lacking = " and ".join(name for name, bit in _CAPABILITIES.items() if not mask >> bit & 1)
    if not lacking:
        yield Finding(Grade.OK, "privileges", f"{who} can read every process")
    elif not agent and ProcFs(Path("/")).hides_processes():
        text = f"/proc has hidepid, so {who} cannot see other users' processes"
        fix = f"give it {lacking} ({_UNIT_HINT}), or the group in the mount's gid= option"
        yield Finding(Grade.FAIL, "privileges", text, fix)
    else:
        text = f"{who} cannot read the I/O of other users' jobs"
        yield Finding(Grade.WARN, "privileges", text, f"give it {lacking}; {_UNIT_HINT}")
