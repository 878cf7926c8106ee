"""Finds Slurm's commands, and runs them in an environment that cannot change what they print."""

import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from drmon_agents.scheduler.commands import Commands

#: Variables with these prefixes silently filter or reformat the output.
_DROPPED = ("SQUEUE_", "SINFO_", "SCONTROL_", "SACCT_", "SLURM_CLUSTERS")
_SETTINGS = {
    "SLURM_TIME_FORMAT": "%s",
    "SLURM_BITSTR_LEN": "0",
    "LC_ALL": "C",
    # Up to 22.05, this keeps apart an array's tasks that wait for different reasons.
    "SQUEUE_ARRAY_UNIQUE": "1",
}
#: slurmd and sackd keep a configless cluster's settings in the last of these.
_FOLDERS = ("etc/slurm", "etc/slurm-llnl", "usr/local/etc", "opt/slurm/etc", "run/slurm/conf")
_SERVICE = b"_slurmctld._tcp"
_IN, _SRV = 1, 33


class Client(Commands):
    def environment(self) -> Mapping[str, str]:
        inherited = {key: text for key, text in os.environ.items() if not key.startswith(_DROPPED)}
        return inherited | _SETTINGS


def new_token() -> str:
    """A random delimiter, which no user can guess and put in a job's name.

    Pass it in the environment where a command allows that, because `ps` shows arguments.
    """
    return "@" + secrets.token_urlsafe(6)


def is_configured(root: Path = Path("/")) -> bool:
    """Whether Slurm's commands would find a cluster. Looks where they do, and runs none of them."""
    if not ((squeue := shutil.which("squeue")) and shutil.which("scontrol")):
        return False
    if os.environ.get("SLURM_CONF_SERVER"):
        return True
    if named := os.environ.get("SLURM_CONF"):
        return os.path.exists(named)
    # A build from source keeps its configuration under its own prefix.
    prefix = Path(squeue).resolve().parents[1]
    folders = [*(root / folder for folder in _FOLDERS), prefix / "etc", prefix / "etc/slurm"]
    return any(os.path.exists(folder / "slurm.conf") for folder in folders) or _in_dns(root)


def _in_dns(root: Path) -> bool:
    """A configless login node may have nothing but an SRV record, in one of its search domains."""
    try:
        resolver = (root / "etc/resolv.conf").read_text(errors="replace")
    except OSError:
        return False
    if not re.search(r"(?m)^(?:search|domain)\s+\w", resolver):
        return False
    import ctypes

    try:
        library = ctypes.CDLL("libresolv.so.2")
        # Before glibc 2.34 only the second name is exported.
        search = getattr(library, "res_search", None) or getattr(library, "__res_search")
    except (OSError, AttributeError):
        return False
    answer = ctypes.create_string_buffer(4096)
    return bool(search(_SERVICE, _IN, _SRV, answer, len(answer)) > 0)
