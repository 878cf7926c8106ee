"""Whether a job failed on a host that is flagged."""

from drmon_daemon.findings.evidence import Rule
from drmon_schemas.findings import FindingKind

RULES: dict[FindingKind, Rule] = {}
