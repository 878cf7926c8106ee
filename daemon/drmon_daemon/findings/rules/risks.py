"""What is about to lose a running job."""

from drmon_daemon.findings.evidence import Rule
from drmon_schemas.findings import FindingKind

RULES: dict[FindingKind, Rule] = {}
