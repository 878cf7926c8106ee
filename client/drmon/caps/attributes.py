"""The GLUE attributes that stand for a limit, and their units."""

from typing import NamedTuple

from drmon_schemas.directives import LimitName

MINUTE, MB = 60, 2**20
RATING = "GlueHostBenchmarkSI00"


class Meaning(NamedTuple):
    limit: LimitName
    #: Seconds or bytes.
    unit: int
    per_slot: bool = False


_MEANINGS = {
    "GlueCEPolicyMaxCPUTime": Meaning("cpu_limit", MINUTE),
    "GlueCEPolicyMaxObtainableCPUTime": Meaning("cpu_limit", MINUTE),
    "GlueCEPolicyMaxWallClockTime": Meaning("wallclock_limit", MINUTE),
    "GlueCEPolicyMaxObtainableWallClockTime": Meaning("wallclock_limit", MINUTE),
    "GlueHostMainMemoryRAMSize": Meaning("memory_limit", MB),
    "GlueHostMainMemoryVirtualSize": Meaning("virtual_memory_limit", MB),
    "GLUE2ComputingShareMaxCPUTime": Meaning("cpu_limit", 1, per_slot=True),
    "GLUE2ComputingShareMaxTotalCPUTime": Meaning("cpu_limit", 1),
    "GLUE2ComputingShareMaxWallTime": Meaning("wallclock_limit", 1),
    "GLUE2ComputingShareMaxMultiSlotWallTime": Meaning("wallclock_limit", 1),
    "GLUE2ComputingShareMaxMainMemory": Meaning("memory_limit", MB),
    "GLUE2ComputingShareGuaranteedMainMemory": Meaning("memory_limit", MB),
    "GLUE2ExecutionEnvironmentMainMemorySize": Meaning("memory_limit", MB),
    "GLUE2ComputingShareMaxVirtualMemory": Meaning("virtual_memory_limit", MB),
    "GLUE2ComputingShareGuaranteedVirtualMemory": Meaning("virtual_memory_limit", MB),
    "GLUE2ExecutionEnvironmentVirtualMemorySize": Meaning("virtual_memory_limit", MB),
}
#: By an `Offer`'s key.
MEANINGS = {name.lower(): meaning for name, meaning in _MEANINGS.items()}
WORDS: dict[LimitName, str] = {
    "cpu_limit": "CPU time",
    "wallclock_limit": "wallclock",
    "memory_limit": "memory",
    "virtual_memory_limit": "virtual memory",
}
