"""Reads a saved `qstat -xml` or `qhost -xml`, whatever its other options."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.gridengine.decode.allocation import ListedRow
from drmon_agents.systems.gridengine.decode.rows import Queues, read_rows
from drmon_agents.systems.gridengine.parse import markup, qhost
from drmon_agents.systems.gridengine.parse.qstat import Row, parse_row
from drmon_agents.systems.gridengine.parse.quantities import amount
from drmon_agents.systems.gridengine.parse.ranges import parse_ranges
from drmon_agents.systems.gridengine.parse.request import Request
from drmon_agents.systems.gridengine.slots.calculator import Configuration, SlotCalculator
from drmon_agents.systems.gridengine.slots.resources import host_slots, machine_info
from drmon_schemas.reports import JobChanged, Report
from drmon_schemas.resources import MachineInfo

# qstat cuts `queue_name` to this length, unless SGE_LONG_QNAMES is set.
_CUT = 30
_MAY_BE_CUT = (
    f"qstat may have cut queue@host to {_CUT} characters, so such hosts are given by their short "
    "names or left out; run it with SGE_LONG_QNAMES=255"
)


def read_listing(text: str) -> Decoded:
    root = markup.parse(text, "qstat", "job_info")
    if root.find(".//cluster_queue_summary") is not None:
        raise DecodeError("it is qstat's summary of cluster queues, with no jobs: leave out -g c")
    queues = Queues({}, {}, all_users=False)
    for element in root.iter("Queue-List"):
        values = markup.fields(element)
        queues.add(values.get("name", ""), values.get("state", ""), values.get("slots_used"))
    listed = [_from_qstat(element) for element in root.iter("job_list")]
    if max((len(s.row.instance or "") for s in listed), default=0) != _CUT:
        return read_rows(listed, queues)
    listed = [s._replace(instance=_sure_part(s.instance)) for s in listed]
    return dataclasses.replace(read_rows(listed, queues), remarks=[_MAY_BE_CUT])


def read_hosts(text: str) -> Decoded:
    machines = parse_hosts(text)
    queues = Queues({}, {}, all_users=True)
    listed = []
    for host in markup.parse(text, "qhost", "qhost").iterfind("host"):
        name = host.get("name", "")
        for queue in host.iterfind("queue"):
            values = _named(queue)
            instance = f"{queue.get('name')}@{name}"
            queues.add(instance, values.get("state_string", ""), values.get("slots_used"))
        listed += [_from_qhost(job, name) for job in host.iter("job")]
    found = read_rows(listed, queues)
    return dataclasses.replace(found, machines=_occupied(machines, found.records, queues.used))


def parse_hosts(text: str) -> dict[str, MachineInfo]:
    """A saved qhost output may show only some hosts, and shows slots only with `-q`."""
    calculator = SlotCalculator(Configuration())
    why_unread = "qhost does not show them"
    if "<resourcevalue " not in text:
        why_unread += ", nor a host's own slots value without -F"
    return {
        host.machine.name: replace(
            machine_info(host, host_slots(host, calculator), why_unread), load=host.load
        )
        for host in qhost.parse_listing(text, has_queues="<queue " in text).hosts
    }


def _from_qstat(element: markup.Element) -> ListedRow:
    row, values, parent = parse_row(element, None), markup.fields(element), element.getparent()
    queue = parent.findtext("name") if parent is not None and parent.tag == "Queue-List" else None
    granted = values.get("granted_pe", "")
    return ListedRow(
        row=row,
        instance=queue or row.instance or "",
        role=values.get("master"),
        by_queue=queue is not None,
        granted=int(granted) if granted.isdecimal() else None,
        has_request="full_job_name" in values,
        cpu=amount(values.get("cpu_usage", "")),
    )


def _from_qhost(job: markup.Element, host: str) -> ListedRow:
    values = _named(job)
    try:
        row = Row(
            number=str(int(job.get("name", ""))),
            owner=values.get("job_owner"),
            state=values["job_state"],
            slots=1,
            tasks=parse_ranges(values["taskid"]) if "taskid" in values else (),
            instance=None,
            submission_time=None,
            dispatch_time=markup.timestamp(values.get("start_time"), None),
            awaits_jobs=False,
            request=Request(values.get("job_name"), {}, {}),
        )
    except (KeyError, ValueError) as error:
        raise DecodeError(f"qhost listed a job that cannot be read: {error!r}") from None
    queue = values.get("qinstance_name") or values.get("queue_name", "")
    return ListedRow(row, f"{queue.partition('@')[0]}@{host}", values.get("pe_master", "SLAVE"))


def _named(parent: markup.Element) -> dict[str, str]:
    return {child.get("name", ""): child.text for child in parent if child.text}


def _sure_part(instance: str) -> str:
    """The parts of `queue@host` that are complete even if qstat has cut the name."""
    if len(instance) != _CUT:
        return instance
    queue, at, host = instance.partition("@")
    short, dot, _ = host.partition(".")
    return f"{queue if at else ''}@{short if dot else ''}"


def _occupied(
    machines: dict[str, MachineInfo], records: list[Report], used: dict[str, int]
) -> list[MachineInfo]:
    slots: dict[str, int] = defaultdict(int)
    for instance, count in used.items():
        slots[instance.partition("@")[2]] += count
    ids = defaultdict(list)
    for job in (record.job for record in records if isinstance(record, JobChanged)):
        for share in job.allocated_machines:
            ids[share.machine_name].append(job.job_id)
    return [replace(m, slots_used=slots.get(n), job_ids=ids[n]) for n, m in machines.items()]
