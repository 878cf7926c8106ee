"""Installs drmon's user and units, and enables and starts services."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from drmon.setup import files
from drmon.setup.installer import Installer
from drmon_bus.config.settings import StateSettings
from drmon_bus.errors import FatalError

DAEMON, SCHEDULER_AGENT, HOST_AGENT = "drmon-daemon", "drmon-scheduler-agent", "drmon-host-agent"
UNITS = Path("/etc/systemd/system")
#: The action that a changed unit or drop-in needs, besides a restart.
RELOAD_UNITS = "daemon-reload"

_PACKAGED = [Path(place, "systemd/system") for place in ("/usr/local/lib", "/usr/lib", "/lib")]
_PROGRAM = "/opt/drmon/bin/drmon"
#: ProtectHome and PrivateTmp hide these from the daemon.
_HIDDEN = ("/home/", "/root/", "/tmp/", "/var/tmp/")


def restart(*units: str) -> list[str]:
    return [f"restart {unit}" for unit in units]


def in_chroot() -> bool:
    try:
        return not os.path.samefile("/", "/proc/1/root")
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def is_enabled(unit: str) -> bool:
    return any(UNITS.glob(f"*.wants/{unit}.service"))


def daemon_state_dirs(settings: StateSettings, system: Path) -> list[Path]:
    """Where the daemon's store may be. The unit keeps it in `daemon/` under `system`."""
    folders = [settings.state_path, settings.state_path / "daemon"]
    if not settings.state_dir and system / "daemon" not in folders:
        folders.append(system / "daemon")
    return folders


def add_user(installer: Installer) -> None:
    if not files.group_of("drmon"):
        path = Path("/etc/sysusers.d/drmon.conf")
        installer.put_config(path, files.shipped("systemd/drmon.sysusers"))
        _run("systemd-sysusers", str(path))
        installer.log_change("added the user drmon")


def add_unit(installer: Installer, unit: str) -> None:
    """Install the unit from the wheel, unless a distribution package provides it."""
    path = UNITS / f"{unit}.service"
    packaged = next((p / path.name for p in _PACKAGED if (p / path.name).exists()), None)
    if packaged and not path.exists():
        return
    text = files.shipped(f"systemd/{path.name}")
    if not os.path.exists(_PROGRAM):
        program = str(Path(sys.executable).with_name("drmon"))
        text = text.replace(_PROGRAM, f'"{program}"' if " " in program else program)
        if program.startswith(_HIDDEN) or os.path.realpath(sys.executable).startswith(_HIDDEN):
            installer.note(
                f"{unit} may not start: install drmon and its Python outside /home, /root, /tmp "
                "and /var/tmp"
            )
    if packaged:
        installer.note(f"{path} hides the package's {packaged}; delete it to follow upgrades")
    installer.put_config(path, text, actions=[RELOAD_UNITS, *restart(unit)])


def drop_in(unit: str, name: str) -> Path:
    return UNITS / f"{unit}.service.d" / f"{name}.conf"


def add_drop_in(installer: Installer, unit: str, name: str, text: str) -> None:
    installer.put_config(drop_in(unit, name), text, actions=[RELOAD_UNITS, *restart(unit)])


def start(installer: Installer, *units: str) -> None:
    """Enable and start each unit. A running one is restarted or reloaded only if pending."""
    for unit in units:
        if not is_enabled(unit):
            _run("systemctl", "enable", unit)
            installer.log_change(f"enabled {unit}")
    running = os.path.isdir("/run/systemd/system") and not in_chroot()
    if not running:
        installer.note(f"systemd is not running here; the next boot starts {', '.join(units)}")
    elif installer.is_pending(RELOAD_UNITS):
        _run("systemctl", RELOAD_UNITS)
    installer.clear_pending(RELOAD_UNITS)
    for unit in units:
        if running and (verb := _needed_action(installer, unit)):
            _run("systemctl", verb, unit, hint=f"; see journalctl -u {unit}")
            installer.log_change(f"{verb}ed {unit}")
        installer.clear_pending(f"restart {unit}", f"reload {unit}")


def _needed_action(installer: Installer, unit: str) -> str | None:
    if subprocess.run([_find("systemctl"), "is-active", "--quiet", unit]).returncode:
        return "start"
    return next((v for v in ("restart", "reload") if installer.is_pending(f"{v} {unit}")), None)


def _find(program: str) -> str:
    if not (path := shutil.which(program)):
        raise FatalError(f"there is no {program} here; drmon setup needs systemd")
    return path


def _run(program: str, *args: str, hint: str = "") -> None:
    command = [_find(program), *args]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0].removesuffix(".")
        raise FatalError(f"{program} {' '.join(args)} failed: {cause}{hint}")
