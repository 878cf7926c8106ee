"""drmon, a job monitor for batch clusters. `MonitoringSession` reads from its daemon."""

import importlib
from typing import TYPE_CHECKING

from drmon_schemas import __version__

if TYPE_CHECKING:
    from drmon import caps as caps
    from drmon.api.connection import UnavailableError as UnavailableError
    from drmon.api.lookup import UnknownJobError as UnknownJobError
    from drmon.api.lookup import UnknownMachineError as UnknownMachineError
    from drmon.session.awaitable import AsyncMonitoringSession as AsyncMonitoringSession
    from drmon.session.blocking import MonitoringSession as MonitoringSession
    from drmon.session.filters import JobFilter as JobFilter
    from drmon.session.stream import Update as Update
    from drmon.session.waiting import WaitTimeoutError as WaitTimeoutError
    from drmon_bus.errors import FatalError as FatalError
    from drmon_schemas.arrays import ArrayInfo as ArrayInfo
    from drmon_schemas.consumption import UsageReport as UsageReport
    from drmon_schemas.enums import Event as Event
    from drmon_schemas.enums import JobState as JobState
    from drmon_schemas.enums import SubState as SubState
    from drmon_schemas.jobs import JobInfo as JobInfo
    from drmon_schemas.jobs import JobSummary as JobSummary
    from drmon_schemas.jobs import TaskUsage as TaskUsage
    from drmon_schemas.resources import MachineInfo as MachineInfo
    from drmon_schemas.resources import QueueInfo as QueueInfo
    from drmon_schemas.resources import ReservationInfo as ReservationInfo
    from drmon_schemas.resources import SlotInfo as SlotInfo

# The module of each exported name. Names are imported on first use, because every command and agent
# loads this package.
_MODULES = {
    "UnavailableError": "drmon.api.connection",
    "UnknownJobError": "drmon.api.lookup",
    "UnknownMachineError": "drmon.api.lookup",
    "AsyncMonitoringSession": "drmon.session.awaitable",
    "MonitoringSession": "drmon.session.blocking",
    "JobFilter": "drmon.session.filters",
    "Update": "drmon.session.stream",
    "WaitTimeoutError": "drmon.session.waiting",
    "FatalError": "drmon_bus.errors",
    "ArrayInfo": "drmon_schemas.arrays",
    "UsageReport": "drmon_schemas.consumption",
    "Event": "drmon_schemas.enums",
    "JobState": "drmon_schemas.enums",
    "SubState": "drmon_schemas.enums",
    "JobInfo": "drmon_schemas.jobs",
    "JobSummary": "drmon_schemas.jobs",
    "TaskUsage": "drmon_schemas.jobs",
    "MachineInfo": "drmon_schemas.resources",
    "QueueInfo": "drmon_schemas.resources",
    "ReservationInfo": "drmon_schemas.resources",
    "SlotInfo": "drmon_schemas.resources",
}
__all__ = ["__version__", "caps"]
__all__ += _MODULES

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "caps":
            return importlib.import_module("drmon.caps")
        if name not in _MODULES:
            raise AttributeError(f"module 'drmon' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
