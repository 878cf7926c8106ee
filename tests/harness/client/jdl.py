"""Short names for GLUE's long ones."""

import re
from pathlib import Path

from drmon.caps import derive

JDL = Path(__file__).with_name("analysis.jdl")
HOOKS = Path(__file__).parents[3] / "deploy" / "hooks"
MIB = 2**20
NAMES = {
    "CPU": "other.GlueCEPolicyMaxCPUTime",
    "WALL": "other.GlueCEPolicyMaxWallClockTime",
    "RAM": "other.GlueHostMainMemoryRAMSize",
    "VMEM": "other.GlueHostMainMemoryVirtualSize",
    "SI00": "other.GlueHostBenchmarkSI00",
    "SITE": "other.GlueCEInfoHostName",
}


def glue(text):
    return re.sub(rf"\b({'|'.join(NAMES)})\b", lambda found: NAMES[found[1]], text)


def caps(text, **options):
    return derive(glue(text), **options)


def amounts(found):
    return found.cpu_limit, found.wallclock_limit, found.memory_limit, found.virtual_memory_limit
