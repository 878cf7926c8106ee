"""The controller's settings, from `scontrol show config`, and what they hide from this account."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import values
from drmon_schemas.enums import Listed

_SETTING = re.compile(r"(?m)^(\w+) *= (.*?) *$")
_PRIVATE = {
    "jobs": Listed.JOBS,
    "nodes": Listed.MACHINES,
    "partitions": Listed.QUEUES,
    "reservations": Listed.RESERVATIONS,
}


class Configuration(NamedTuple):
    #: What PrivateData keeps from an ordinary account.
    private: frozenset[Listed]
    slurm_uid: int | None
    has_database: bool
    jobcomp: Path | None
    next_job_id: int | None
    #: Whether the limits of QOSes and accounts apply.
    enforces_limits: bool
    #: Every setting, in scontrol's words.
    given: dict[str, str]

    @property
    def min_job_age(self) -> float:
        """How long a job that has ended stays in the listing."""
        seconds = values.number(self.given.get("MinJobAge", "").partition(" ")[0])
        return math.inf if seconds == 0 else seconds or 0

    def is_trusted(self, uid: int) -> bool:
        return uid in (0, self.slurm_uid)


def parse_configuration(output: str) -> Configuration:
    given = dict(reversed(_SETTING.findall(output)))
    if "PrivateData" not in given:
        raise PollError("scontrol show config did not give PrivateData")
    uid = re.search(r"\((\d+)\)", given.get("SlurmUser", ""))
    in_file = given.get("JobCompType") == "jobcomp/filetxt" and values.text(given.get("JobCompLoc"))
    return Configuration(
        private=private_kinds(given["PrivateData"]),
        slurm_uid=values.number(uid[1]) if uid else None,
        has_database=given.get("AccountingStorageType") == "accounting_storage/slurmdbd",
        jobcomp=Path(in_file) if in_file else None,
        next_job_id=values.number(given.get("NEXT_JOB_ID")),
        enforces_limits="limits" in given.get("AccountingStorageEnforce", ""),
        given=given,
    )


def private_kinds(private_data: str) -> frozenset[Listed]:
    words = private_data.lower().split(",")
    return frozenset(kind for word, kind in _PRIVATE.items() if word in words)


def is_operator(output: str, uid: int) -> bool:
    """From `scontrol show assoc_mgr flags=users`."""
    pattern = rf"(?m)^\s*UserName=\S+\({uid}\) .*\bAdminLevel=(?:Operator|Administrator)\b"
    return re.search(pattern, output) is not None


def restriction(hidden: frozenset[Listed], account: str) -> str | None:
    words = ", ".join(word for word, kind in _PRIVATE.items() if kind in hidden)
    remedy = "run the agent as SlurmUser, or give its account AdminLevel=Operator"
    return f"PrivateData hides {words} from {account}; {remedy}" if hidden else None
