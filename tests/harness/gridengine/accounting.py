"""The recorded accounting file, as text and as parsed lines."""

from drmon_agents.systems.gridengine.parse.accounting import parse_line
from tests.harness.gridengine.recordings import recorded

TEXTS = [text for text in recorded("files/accounting").splitlines() if not text.startswith("#")]
LINES = [parse_line(text) for text in TEXTS]


def master(job_id):
    return next(line for line in LINES if line.job_id == job_id and not line.pe_task)
