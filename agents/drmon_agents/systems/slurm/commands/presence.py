"""Whether Slurm's commands would find a cluster from this machine. It runs none of them."""

import os
import re
import shutil
from pathlib import Path

#: The last is where slurmd and sackd keep what a configless cluster sends them.
_FOLDERS = ("etc/slurm", "etc/slurm-llnl", "usr/local/etc", "opt/slurm/etc", "run/slurm/conf")
_SERVICE = b"_slurmctld._tcp"
_IN, _SRV = 1, 33


def is_configured(root: Path = Path("/")) -> bool:
    """It looks where the commands do, in their order."""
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
    """A configless login node may have nothing but an SRV record, in a domain that it searches."""
    try:
        resolver = (root / "etc/resolv.conf").read_text(errors="replace")
    except OSError:
        return False
    return bool(re.search(r"(?m)^(?:search|domain)\s+\w", resolver)) and _has_service_record()


def _has_service_record() -> bool:
    import ctypes

    try:
        library = ctypes.CDLL("libresolv.so.2")
        # Before glibc 2.34 only the second name is exported.
        search = getattr(library, "res_search", None) or getattr(library, "__res_search")
    except (OSError, AttributeError):
        return False
    answer = ctypes.create_string_buffer(4096)
    return bool(search(_SERVICE, _IN, _SRV, answer, len(answer)) > 0)
