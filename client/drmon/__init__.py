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
    from drmon_schemas.findings import Finding as Finding
    from drmon_schemas.findings import FindingKind as FindingKind
    from drmon_schemas.findings import Findings as Findings
    from drmon_schemas.findings import FindingsEvent as FindingsEvent
    from drmon_schemas.findings import Severity as Severity
    from drmon_schemas.findings import TaskRef as TaskRef
    from drmon_schemas.jobs import JobInfo as JobInfo
    from drmon_schemas.jobs import JobSummary as JobSummary
    from drmon_schemas.jobs import TaskInfo as TaskInfo
    from drmon_schemas.jobs import TaskUsage as TaskUsage
    from drmon_schemas.resources import MachineInfo as MachineInfo
    from drmon_schemas.resources import QueueInfo as QueueInfo
    from drmon_schemas.resources import ReservationInfo as ReservationInfo
    from drmon_schemas.resources import SlotInfo as SlotInfo

# Names are imported on first use, because every command and agent loads this package.
_EXPORTS = {
    "drmon.api.connection": ["UnavailableError"],
    "drmon.api.lookup": ["UnknownJobError", "UnknownMachineError"],
    "drmon.session.awaitable": ["AsyncMonitoringSession"],
    "drmon.session.blocking": ["MonitoringSession"],
    "drmon.session.filters": ["JobFilter"],
    "drmon.session.stream": ["Update"],
    "drmon.session.waiting": ["WaitTimeoutError"],
    "drmon_bus.errors": ["FatalError"],
    "drmon_schemas.arrays": ["ArrayInfo"],
    "drmon_schemas.consumption": ["UsageReport"],
    "drmon_schemas.enums": ["Event", "JobState", "SubState"],
    "drmon_schemas.findings": [
        "Finding",
        "FindingKind",
        "Findings",
        "FindingsEvent",
        "Severity",
        "TaskRef",
    ],
    "drmon_schemas.jobs": ["JobInfo", "JobSummary", "TaskInfo", "TaskUsage"],
    "drmon_schemas.resources": ["MachineInfo", "QueueInfo", "ReservationInfo", "SlotInfo"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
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
