"""Stands in for systemctl inside a Machine: it runs the real units' programs, as their users.

Of a unit it obeys ExecStart, User, LimitNOFILE, StateDirectory, EnvironmentFile and Type=notify.
Like systemd, it sees a changed drop-in only after daemon-reload. tests/vm has the real one.
"""

import json
import os
import pwd
import resource
import select
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

ETC = Path("/etc/systemd/system")


def unit_file(unit):
    places = (ETC / f"{unit}.service", Path(f"/lib/systemd/system/{unit}.service"))
    return next(filter(Path.exists, places))


def load(unit):
    cache = Path(f"/run/{unit}.loaded")
    if not cache.exists():
        files = [unit_file(unit), *sorted(ETC.glob(f"{unit}.service.d/*.conf"))]
        lines = [line for file in files for line in file.read_text().splitlines()]
        cache.write_text(json.dumps(dict(line.split("=", 1) for line in lines if "=" in line)))
    return json.loads(cache.read_text())


def running(unit):
    """A pidfd for the unit's process, or None if it is not running."""
    try:
        process = os.pidfd_open(int(Path(f"/run/{unit}.pid").read_text()))
    except OSError:
        return None
    return None if select.select([process], [], [], 0)[0] else process


def stop(unit):
    if process := running(unit):
        signal.pidfd_send_signal(process, signal.SIGTERM)
        select.select([process], [], [])


def start(unit):
    settings = load(unit)
    user = pwd.getpwnam(settings.get("User", "root"))
    if folder := settings.get("StateDirectory"):
        os.makedirs(f"/var/lib/{folder}", exist_ok=True)
        subprocess.run(["chown", "-R", f"{user.pw_name}:", f"/var/lib/{folder}"], check=True)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    soft = min(int(settings.get("LimitNOFILE", 1024)), hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    env = {"PATH": "/usr/sbin:/usr/bin", "NOTIFY_SOCKET": f"/run/{unit}.notify"}
    if (file := Path(settings.get("EnvironmentFile", "").lstrip("-"))).is_file():
        env.update(word.split("=", 1) for word in shlex.split(file.read_text()))
    Path(env["NOTIFY_SOCKET"]).unlink(missing_ok=True)
    with socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX) as notices:
        notices.bind(env["NOTIFY_SOCKET"])
        os.chmod(env["NOTIFY_SOCKET"], 0o666)
        with open(f"/run/{unit}.log", "a") as log:
            process = subprocess.Popen(
                shlex.split(settings["ExecStart"]),
                env=env,
                cwd="/",
                stdout=log,
                stderr=log,
                user=user.pw_uid,
                group=user.pw_gid,
                extra_groups=[],
            )
        Path(f"/run/{unit}.pid").write_text(str(process.pid))
        ended = os.pidfd_open(process.pid)
        while settings["Type"] == "notify":
            if ended in select.select([ended, notices], [], [])[0]:
                sys.exit(f"Job for {unit}.service failed.")
            if b"READY=1" in notices.recv(1000):
                break


os.umask(0o022)
verb, *units = (word for word in sys.argv[1:] if not word.startswith("-"))
if verb == "is-active":
    sys.exit(not running(*units))
if os.path.exists(f"/run/fail-{verb}"):
    sys.exit(f"Failed to {verb}.")
if verb == "enable":
    (ETC / "multi-user.target.wants").mkdir(exist_ok=True)
    (ETC / f"multi-user.target.wants/{units[0]}.service").symlink_to(unit_file(*units))
elif verb == "daemon-reload":
    for cache in Path("/run").glob("*.loaded"):
        cache.unlink()
elif verb == "reload":
    signal.pidfd_send_signal(running(*units), signal.SIGHUP)
else:
    if verb != "start":
        stop(*units)
    if verb != "stop" and not running(*units):
        start(*units)
