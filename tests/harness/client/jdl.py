"""A sample JDL file, and short names for GLUE's attributes in the tests' expressions."""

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


def expand_names(text):
    return re.sub(rf"\b({'|'.join(NAMES)})\b", lambda found: NAMES[found[1]], text)


def caps(text, **options):
    return derive(expand_names(text), **options)


def amounts(found):
    return found.cpu_limit, found.wallclock_limit, found.memory_limit, found.virtual_memory_limit
