"""The cluster's settings, from `scontrol show config`, `show assoc_mgr` and `sacctmgr`."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import values
from drmon_schemas.enums import Listed, Private

_SETTING = re.compile(r"(?m)^(\w+) *= (.*?) *$")
_PRIVATE_DATA = {
    "jobs": Private.JOBS,
    "nodes": Private.MACHINES,
    "partitions": Private.QUEUES,
    "reservations": Private.RESERVATIONS,
    "usage": Private.USAGE,
}
# sacctmgr prints slurm.conf's settings first, and only those if it cannot reach the database.
_DATABASE_PRIVATE_DATA = re.compile(r"(?ms)^SlurmDBD configuration:.*?^PrivateData *= *(\S+)")
_PURGE = re.compile(r"(?m)^PurgeJobAfter *= *([0-9]{1,6}) (hour|day|month)s")
_SHORTEST = {"hour": 3600.0, "day": 86400.0, "month": 28 * 86400.0}

_QOS_OR_ACCOUNT = re.compile(r"QOS=(?P<qos>\S+)\(\d+\) |ClusterName=\S+ Account=(?P<account>\S+) ")
_WALL_MINUTES = re.compile(r" (?:MaxWallPJ|GrpWall)=([0-9]{1,9})\b")
_TRES_MINUTES = re.compile(r" MaxTRESMinsPJ=\S")


class Configuration(NamedTuple):
    #: The listings that PrivateData keeps from an ordinary account.
    private: frozenset[Listed]
    slurm_uid: int | None
    has_database: bool
    #: The file of the jobcomp/filetxt plugin, if the site uses that plugin.
    jobcomp: Path | None
    next_job_id: int | None
    #: How long an ended job stays in squeue's listing, in seconds. MinJobAge=0 is for ever.
    min_job_age: float
    #: Whether the limits of QOSes and accounts apply.
    enforces_limits: bool
    #: Every setting, as scontrol prints it.
    given: dict[str, str]


class TimeLimits(NamedTuple):
    """The time limits of QOSes and accounts, one of which Slurm gives a job that asks for none.

    They are in seconds. None stands for a limit that depends on the job's size. The limits of a
    name that is absent are unknown.
    """

    by_qos: dict[str, set[float | None]]
    #: The account's own limits, and those of each of its users.
    by_account: dict[str, set[float | None]]


def parse_configuration(output: str) -> Configuration:
    given = dict(reversed(_SETTING.findall(output)))
    if "PrivateData" not in given:
        raise PollError("scontrol show config did not give PrivateData")
    uid = re.search(r"\((\d+)\)", given.get("SlurmUser", ""))
    in_file = given.get("JobCompType") == "jobcomp/filetxt" and values.text(given.get("JobCompLoc"))
    age = values.number(given.get("MinJobAge", "").partition(" ")[0])
    return Configuration(
        private=private_kinds(given["PrivateData"]),
        slurm_uid=values.number(uid[1]) if uid else None,
        has_database=given.get("AccountingStorageType") == "accounting_storage/slurmdbd",
        jobcomp=Path(in_file) if in_file else None,
        next_job_id=values.number(given.get("NEXT_JOB_ID")),
        min_job_age=math.inf if age == 0 else age or 0,
        enforces_limits="limits" in given.get("AccountingStorageEnforce", ""),
        given=given,
    )


def parse_time_limits(output: str) -> TimeLimits:
    """From `scontrol --oneliner show assoc_mgr flags=assoc,qos`."""
    limits = TimeLimits({}, {})
    for line in output.splitlines():
        if holder := _QOS_OR_ACCOUNT.match(line):
            table = limits.by_qos if holder["qos"] else limits.by_account
            times = table.setdefault(holder["qos"] or holder["account"], set())
            times.update(int(minutes) * 60.0 for minutes in _WALL_MINUTES.findall(line))
            if _TRES_MINUTES.search(line):
                times.add(None)
    return limits


def is_operator(output: str, uid: int) -> bool:
    """From `scontrol show assoc_mgr flags=users`."""
    pattern = rf"(?m)^\s*UserName=\S+\({uid}\) .*\bAdminLevel=(?:Operator|Administrator)\b"
    return re.search(pattern, output) is not None


def private_data(setting: str) -> frozenset[Private]:
    words = setting.lower().split(",")
    return frozenset(kind for word, kind in _PRIVATE_DATA.items() if word in words)


def private_kinds(setting: str) -> frozenset[Listed]:
    """The listings that this PrivateData hides. Usage is not a listing."""
    return frozenset(Listed[kind.name] for kind in private_data(setting) - {Private.USAGE})


def database_private_data(output: str) -> frozenset[Private]:
    """From `sacctmgr show config`."""
    if not (found := _DATABASE_PRIVATE_DATA.search(output)):
        raise PollError("sacctmgr show config did not give the database's PrivateData")
    return private_data(found[1])


def database_retention(output: str) -> float:
    """From `sacctmgr show config`: the seconds for which a job's record is sure to be kept."""
    found = _PURGE.search(output)
    return int(found[1]) * _SHORTEST[found[2]] if found else math.inf


def restriction(hidden: frozenset[Listed], account: str) -> str | None:
    """The message for an admin, if PrivateData hides anything from the agent's account."""
    words = ", ".join(word for word in _PRIVATE_DATA if private_kinds(word) & hidden)
    remedy = "run the agent as SlurmUser, or give its account AdminLevel=Operator"
    return f"PrivateData hides {words} from {account}; {remedy}" if hidden else None
