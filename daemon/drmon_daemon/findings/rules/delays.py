"""What holds a job's threads up."""

from drmon_daemon.findings.evidence import Rule
from drmon_schemas.findings import FindingKind

RULES: dict[FindingKind, Rule] = {}
