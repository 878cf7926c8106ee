"""Finds this machine's batch system, and gives the scheduler agent the rights that it needs."""

import asyncio
import os
import pwd
import re
import shlex
import shutil
from pathlib import Path

from drmon.setup import files, settings, systemd
from drmon.setup.files import SERVICE_SECRET, Permissions
from drmon.setup.installer import Installer
from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.hardware.machine import hostname
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems import registry
from drmon_agents.systems.base import BatchSystem
from drmon_agents.systems.registry import SYSTEMS, find_node
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.node import config as node_config
from drmon_agents.systems.slurm.parse import configuration
from drmon_bus.config.settings import HostSettings, SchedulerSettings
from drmon_bus.errors import FatalError

#: The units' EnvironmentFile.
ENVIRONMENT = files.ETC / "environment"

_ROOT = Path("/")
_SLURM_USER = "slurm-user"
_GRID_ENGINE = ("SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
#: The agents find these commands on the PATH, and _UNIT_PATH is the PATH that systemd gives them.
_COMMANDS = ("squeue", "condor_q")
_UNIT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def adopt_environment() -> None:
    """Load the units' environment file, to find the same batch system as the services will."""
    text = (files.read(ENVIRONMENT) or b"").decode(errors="replace")
    for name, value in re.findall(r"(?m)^\s*(\w+)\s*=(.*)$", text):
        os.environ[name] = value.strip().strip("\"'")


def save_environment(installer: Installer, unit: str) -> None:
    """Save the variables by which the admin's shell finds the batch system, for the services."""
    names = [s.variable for s in SYSTEMS.values() if os.path.exists(os.environ.get(s.variable, ""))]
    if "SGE_ROOT" in names:
        names += filter(os.environ.get, _GRID_ENGINE)
    variables = {name: os.environ[name] for name in names}
    unusual = [shutil.which(name) for name in _COMMANDS if not shutil.which(name, path=_UNIT_PATH)]
    if folders := [os.path.dirname(os.path.abspath(path)) for path in unusual if path]:
        variables["PATH"] = ":".join([_UNIT_PATH, *folders])
    if variables and not ENVIRONMENT.exists():
        text = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        installer.put_config(ENVIRONMENT, text, actions=systemd.restart(unit))


def find_system() -> BatchSystem | None:
    return registry.find_system(settings.current(SchedulerSettings))


def list_machines() -> list[str]:
    if not (system := find_system()):
        raise FatalError("--from-scheduler found no batch system here; name the nodes instead")
    scheduler = system.scheduler(settings.current(SchedulerSettings), SavedState())
    try:
        names = list(asyncio.run(scheduler.poll(())).machines)
    except PollError as error:
        raise FatalError(f"--from-scheduler: {error}") from None
    if not names:
        raise FatalError(f"--from-scheduler: {system.name} lists no machines")
    return names


def own_name() -> tuple[str, bool]:
    """The host agent's name for this machine, and whether the batch system supplied the name."""
    node = find_node(settings.current(HostSettings), _ROOT)
    name = node.machine_name() if node else None
    return name or hostname(_ROOT), bool(name)


def prepare_scheduler_agent(installer: Installer, system: BatchSystem | None) -> Permissions:
    """Install the scheduler agent's unit, and return the permissions that its key needs."""
    unit = systemd.SCHEDULER_AGENT
    systemd.add_unit(installer, unit)
    save_environment(installer, unit)
    if system and system.name == "slurm" and (user := _slurm_user(installer)):
        text = files.shipped("deploy/slurm/systemd-drop-in.conf")
        systemd.add_drop_in(installer, unit, _SLURM_USER, text.replace("=slurm\n", f"={user}\n"))
    drop_in = (files.read(systemd.drop_in(unit, _SLURM_USER)) or b"").decode(errors="replace")
    named = re.search(r"(?m)^User=(\S+)", drop_in)
    if named and files.group_of(named[1]):
        return Permissions(0o440, named[1], SERVICE_SECRET.group)
    return SERVICE_SECRET


def _slurm_user(installer: Installer) -> str | None:
    """SlurmUser, if PrivateData hides anything from the user drmon."""
    config = node_config.find_config(_ROOT)
    given = node_config.general_settings(config, _ROOT) if config else {}
    try:
        if config and "privatedata" not in given:
            return None
        user = asyncio.run(_ask_controller())
    except PollError as error:
        if not config:
            installer.note(f"cannot tell what PrivateData hides ({error}); run this again later")
            return None
        # The controller is down, or an image is being built, so slurm.conf decides.
        hidden = configuration.private_kinds(given["privatedata"])
        user = given.get("slurmuser", "root") if hidden else None
    if user and (obstacle := _why_not_run_as(user)):
        installer.note(f"PrivateData hides jobs from drmon, and SlurmUser {user} {obstacle}")
        return None
    return user


def _why_not_run_as(user: str) -> str | None:
    if not files.group_of(user):
        return "is unknown here; add that user, or make drmon an operator"
    own = settings.current(SchedulerSettings)
    for secret in (own.key_file or own.cert_file, own.password_file):
        if secret not in ("", str(files.ETC / "scheduler.key")):
            return f"is not given your {secret}; run the agent as a user who sees all jobs"
    return None


async def _ask_controller() -> str | None:
    client = Client(settings.current(SchedulerSettings).command_timeout)
    found = configuration.parse_configuration(await client.ask("scontrol", "show", "config"))
    if not found.private:
        return None
    if found.has_database:
        users = await client.ask("scontrol", "show", "assoc_mgr", "flags=users", "users=drmon")
        if configuration.is_operator(users, pwd.getpwnam("drmon").pw_uid):
            return None
    return found.given.get("SlurmUser", "root").partition("(")[0]
