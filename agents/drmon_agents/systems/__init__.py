"""The batch systems that drmon knows.

Each is a package with four modules, imported only when they are needed:

- `node`, for the host agent, with `find_node(settings, root) -> Node | None`;
- `scheduler`, for the scheduler agent, with `find_scheduler(settings) -> Scheduler | None`;
- `decode`, for `drmon decode`, with `decode(text) -> Decoded`;
- `directives`, for `drmon caps` and `drmon report`, with `FORMS`, which spell the limits,
  `UNSUPPORTED`, which says why a limit has no form, and `taken(script)`, which says why a limit
  must be left to a job script.

The first two return None where their batch system is not installed.
"""

import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Literal

from drmon_bus.errors import FatalError

#: Each with the variable that, when set, puts it first on a machine that has several.
SYSTEMS = {"gridengine": "SGE_ROOT", "slurm": "SLURM_CONF", "htcondor": "CONDOR_CONFIG"}
_MODULES = {"node": "node.survey", "scheduler": "poll"}


def halves(
    half: Literal["node", "scheduler", "decode", "directives"], chosen: str = ""
) -> Iterator[ModuleType]:
    """That module of the chosen batch system or, with no choice, of each in turn."""
    if chosen and chosen not in SYSTEMS:
        raise FatalError(f"unknown batch system {chosen!r}; there is {', '.join(SYSTEMS)}")
    for name in [chosen] if chosen else sorted(SYSTEMS, key=_is_unnamed):
        yield importlib.import_module(f"{__name__}.{name}.{_MODULES.get(half, half)}")


def _is_unnamed(system: str) -> bool:
    return not os.environ.get(SYSTEMS[system])
