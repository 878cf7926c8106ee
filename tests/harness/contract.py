"""Checks messages against the JSON Schema files that drmon ships."""

import functools
import json
import re
from pathlib import Path

from jsonschema import Draft202012Validator

FOLDER = Path(__file__).parents[2] / "schemas" / "json"
#: The schema of each topic below a cluster's prefix.
TOPICS = {
    r"hosts/[^/]+/machine|machines/[^/]+": "MachineInfo",
    r"(hosts|schedulers)/[^/]+/status|daemon/status": "Status",
    r"(hosts|schedulers)/[^/]+/usage": "Sample",
    r"(hosts|schedulers)/[^/]+/records": "Batch",
    r"receipts/(hosts|schedulers)/[^/]+": "Receipt",
    r"schedulers/[^/]+/history": "HistoryBatch",
    r"receipts/schedulers/[^/]+/history": "HistoryReceipt",
    r"(hosts|schedulers)/[^/]+/ping": "Ping",
    r"daemon/mark": "Mark",
    r"daemon/claim": "Claim",
    r"daemon/retired?": "Retirement",
    r"jobs/[^/]+/[^/]+/state": "JobEvent",
    r"jobs/[^/]+/[^/]+/findings": "FindingsEvent",
    r"reservations/[^/]+": "ReservationInfo",
}


@functools.cache
def validator(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.json").read_text()))


def validate_traffic(messages):
    """Validate each (topic, payload), and return the names of the schemas that were used."""
    used = set()
    for topic, payload in messages:
        rest = topic.split("/", 3)[3]
        (name,) = [name for pattern, name in TOPICS.items() if re.fullmatch(pattern, rest)]
        if payload is not None:
            validator(name).validate(json.loads(payload))
            used.add(name)
    return used
