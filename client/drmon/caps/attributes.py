"""The attributes of GLUE, the grid's schema for sites, that map to a limit, and their units."""

from typing import NamedTuple

from drmon_schemas.directives import LimitName

MINUTE, MB = 60, 2**20
RATING = "GlueHostBenchmarkSI00"


class LimitAttribute(NamedTuple):
    limit: LimitName
    #: The attribute's unit, in seconds or bytes.
    unit: int
    per_slot: bool = False


_LIMITS = {
    "GlueCEPolicyMaxCPUTime": LimitAttribute("cpu_limit", MINUTE),
    "GlueCEPolicyMaxObtainableCPUTime": LimitAttribute("cpu_limit", MINUTE),
    "GlueCEPolicyMaxWallClockTime": LimitAttribute("wallclock_limit", MINUTE),
    "GlueCEPolicyMaxObtainableWallClockTime": LimitAttribute("wallclock_limit", MINUTE),
    "GlueHostMainMemoryRAMSize": LimitAttribute("memory_limit", MB),
    "GlueHostMainMemoryVirtualSize": LimitAttribute("virtual_memory_limit", MB),
    "GLUE2ComputingShareMaxCPUTime": LimitAttribute("cpu_limit", 1, per_slot=True),
    "GLUE2ComputingShareMaxTotalCPUTime": LimitAttribute("cpu_limit", 1),
    "GLUE2ComputingShareMaxWallTime": LimitAttribute("wallclock_limit", 1),
    "GLUE2ComputingShareMaxMultiSlotWallTime": LimitAttribute("wallclock_limit", 1),
    "GLUE2ComputingShareMaxMainMemory": LimitAttribute("memory_limit", MB),
    "GLUE2ComputingShareGuaranteedMainMemory": LimitAttribute("memory_limit", MB),
    "GLUE2ExecutionEnvironmentMainMemorySize": LimitAttribute("memory_limit", MB),
    "GLUE2ComputingShareMaxVirtualMemory": LimitAttribute("virtual_memory_limit", MB),
    "GLUE2ComputingShareGuaranteedVirtualMemory": LimitAttribute("virtual_memory_limit", MB),
    "GLUE2ExecutionEnvironmentVirtualMemorySize": LimitAttribute("virtual_memory_limit", MB),
}
#: Keyed by `Target.key`.
LIMITS = {name.lower(): attribute for name, attribute in _LIMITS.items()}
LIMIT_WORDS: dict[LimitName, str] = {
    "cpu_limit": "CPU time",
    "wallclock_limit": "wallclock",
    "memory_limit": "memory",
    "virtual_memory_limit": "virtual memory",
}
