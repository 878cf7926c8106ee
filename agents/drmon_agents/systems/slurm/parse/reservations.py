"""Reservations, from `scontrol show reservation`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import hostlists, scontrol, values
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import ReservationInfo, SlotInfo

_REPEATS = ("HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY")
# A name may hold spaces.
_HEAD = re.compile(r"ReservationName=(.+?) (?=StartTime=\S+ EndTime=\S+ Duration=)")
_CORES = re.compile(r"\sNodeName=(\S+) CoreIDs=(\S+)")
_COMMENT = re.compile(r"\sComment=")


class Reservation(NamedTuple):
    info: ReservationInfo
    #: Whether the reservation holds whole nodes.
    whole: bool
    #: The reserved cores by node, where Slurm lists them. Empty for whole nodes.
    cores: dict[str, list[range]]


def parse_reservations(output: str, nodes: Mapping[str, Node] = {}) -> dict[str, Reservation]:
    """Without `nodes`, a host's share is known only if the record's totals imply it."""
    found = (_reservation(text, nodes) for text in scontrol.records(output, "ReservationName"))
    return {each.info.reservation_id: each for each in found if each}


def _reservation(record: str, nodes: Mapping[str, Node]) -> Reservation | None:
    if not (head := _HEAD.match(record)):
        return None
    body, *comment = _COMMENT.split(record[head.end() :], maxsplit=1)
    given = scontrol.fields(body)
    hosts = hostlists.expand(given.get("Nodes"))
    flags = values.names(given.get("Flags")) or []
    core_count = values.number(given.get("CoreCnt"))
    total = values.number(values.tres(given.get("TRES")).get("cpu")) if hosts else 0
    cores = {host: found for host, ids in _CORES.findall(body) if (found := values.ranges(ids))}
    # Just after its creation a core reservation may list no cores, as a whole-node one does.
    known = [nodes[host] for host in hosts if host in nodes]
    all_cores = core_count == sum(node.cores or 0 for node in known)
    all_cpus = total == sum(node.info.slots or 0 for node in known)
    whole = not cores and len(known) == len(hosts) and (all_cores or all_cpus)

    def share(host: str) -> int | None:
        node = nodes.get(host)
        if len(hosts) == 1 and total is not None:
            return total
        if whole:
            return node.info.slots if node else None
        per_core = 1 if total == core_count else node.cpus_per_core if node else None
        return sum(map(len, cores[host])) * per_core if host in cores and per_core else None

    active = given.get("State") == "ACTIVE"
    info = ReservationInfo(
        reservation_id=head[1],
        reservation_name=head[1],
        reservation_state=ReservationState.RUNNING if active else ReservationState.WAITING,
        users_acl=values.names(given.get("Users")),
        groups_acl=values.names(given.get("Groups")),
        accounts_acl=values.names(given.get("Accounts")),
        comment=values.free_text(comment[0].strip()) if comment else None,
        maintenance="MAINT" in flags,
        reserved_start_time=values.instant(given["StartTime"]),
        reserved_end_time=values.instant(given["EndTime"]),
        reserved_slots=total,
        reserved_machines=[SlotInfo(host, share(host)) for host in hosts],
        drms_specific=values.without_nulls(
            flags=",".join(flags) or None,
            repeats=next((flag for flag in _REPEATS if flag in flags), None),
            partition=values.text(given.get("PartitionName")),
            licenses=values.text(given.get("Licenses")),
            features=values.text(given.get("Features")),
        ),
    )
    return Reservation(info, whole, cores)
