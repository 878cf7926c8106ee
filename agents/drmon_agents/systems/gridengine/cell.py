"""Finds the Grid Engine cell that this machine belongs to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from drmon_agents.files import text_of

_DEBIAN_DEFAULTS = "etc/default/gridengine"
_USUAL_ROOTS = ("/var/lib/gridengine", "/opt/sge", "/opt/gridengine", "/usr/share/gridengine")
_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(SGE_\w+)=["']?([^"'\s;$`]+)["']?\s*(?:[;#]|$)""", re.M
)
_DEPARTMENT_VIEW = re.compile(r"^(?!#).*(?<!\S)-sdv(?!\S)", re.M)
_ARCH_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "x86"}


@dataclass(frozen=True)
class Cell:
    #: `$SGE_ROOT`, under the `root` that was given to `find_cell`.
    root: Path
    name: str

    @property
    def common(self) -> Path:
        return self.root / self.name / "common"

    def environment(self) -> dict[str, str]:
        # systemd does not source settings.sh, which has the ports.
        settings = _assignments(self.common / "settings.sh")
        ports = {key: value for key, value in settings.items() if key.endswith("_PORT")}
        return {
            **ports,
            **os.environ,
            "SGE_ROOT": str(self.root),
            "SGE_CELL": self.name,
            # Listings print times without a zone, in the client's own.
            "TZ": "UTC",
            "LC_ALL": "C",
        }

    def has_department_view(self) -> bool:
        """Whether sge_qstat has Gridware's `-sdv`, which hides other departments' jobs."""
        return bool(_DEPARTMENT_VIEW.search(text_of(self.common / "sge_qstat")))

    def program(self, name: str) -> Path | None:
        """The cell's own binary. A `qstat` on PATH may be PBS's, or a wrapper ten times slower."""
        machine = os.uname().machine
        arch = os.environ.get("SGE_ARCH") or f"lx*-{_ARCH_NAMES.get(machine, machine)}"
        for folder in ("bin", "utilbin"):
            for pattern in (f"{folder}/{arch}/{name}", f"{folder}/*/{name}"):
                for path in sorted(self.root.glob(pattern)):
                    if os.access(path, os.X_OK):
                        return path
        return None


def find_cell(root: Path = Path("/")) -> Cell | None:
    """From `$SGE_ROOT` and `$SGE_CELL`, else Debian's defaults, else the usual places."""
    known = _assignments(root / _DEBIAN_DEFAULTS) | {k: v for k, v in os.environ.items() if v}
    places = [known["SGE_ROOT"]] if "SGE_ROOT" in known else _USUAL_ROOTS
    for place in places:
        cell = Cell(root / os.path.abspath(place).lstrip("/"), known.get("SGE_CELL", "default"))
        # Debian's packages create a cell even where Grid Engine is unused. It names no master.
        if text_of(cell.common / "act_qmaster"):
            return cell
    return None


def _assignments(script: Path) -> dict[str, str]:
    return dict(_ASSIGNMENT.findall(text_of(script)))
