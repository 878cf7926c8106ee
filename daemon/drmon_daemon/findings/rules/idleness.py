"""CPUs and GPUs that a job holds and does not use."""

from drmon_daemon.findings.evidence import Rule
from drmon_schemas.findings import FindingKind

RULES: dict[FindingKind, Rule] = {}
