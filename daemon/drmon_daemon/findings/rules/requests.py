"""A job against what it asked for, and against its earlier runs."""

from drmon_daemon.findings.evidence import Rule
from drmon_schemas.findings import FindingKind

RULES: dict[FindingKind, Rule] = {}
