"""Reads a saved `qstat -xml` or `qhost -xml`, whatever its other options."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, DecodeError, Stated
from drmon_agents.systems.gridengine.decode.allocation import ListedRow, allocate, extra_master_rows
from drmon_agents.systems.gridengine.jobs import reports
from drmon_agents.systems.gridengine.jobs.usage import task_usage
from drmon_agents.systems.gridengine.parse import markup, qhost
from drmon_agents.systems.gridengine.parse.details import TaskSample
from drmon_agents.systems.gridengine.parse.qstat import Row, parse_row
from drmon_agents.systems.gridengine.parse.quantities import amount
from drmon_agents.systems.gridengine.parse.ranges import count, parse_ranges
from drmon_agents.systems.gridengine.parse.request import Request
from drmon_agents.systems.gridengine.slots.calculator import Configuration, SlotCalculator
from drmon_agents.systems.gridengine.slots.resources import host_slots, machine_info
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport, Report
from drmon_schemas.resources import MachineInfo

# qstat cuts `queue_name` to this length, unless SGE_LONG_QNAMES is set.
_CUT = 30
_MAY_BE_CUT = (
    f"qstat may have cut queue@host to {_CUT} characters, so such hosts are given by their short "
    "names or left out; run it with SGE_LONG_QNAMES=255"
)
# The state letters of a job that has ended. Only Open Cluster Scheduler has `f`.
_ENDED = frozenset("zxf")

#: By `queue@host`: a queue instance's fields, under qstat's names.
_Queues = dict[str, dict[str, str]]


def read_listing(text: str) -> Decoded:
    root = markup.parse(text, "qstat", "job_info")
    if root.find(".//cluster_queue_summary") is not None:
        raise DecodeError("it is qstat's summary of cluster queues, with no jobs: leave out -g c")
    queues = {each.get("name", ""): each for each in map(markup.fields, root.iter("Queue-List"))}
    listed = [_from_qstat(element) for element in root.iter("job_list")]
    if max((len(s.row.instance or "") for s in listed), default=0) != _CUT:
        return _read_rows(listed, queues)
    listed = [s._replace(instance=_sure_part(s.instance)) for s in listed]
    return dataclasses.replace(_read_rows(listed, queues), remarks=[_MAY_BE_CUT])


def read_hosts(text: str) -> Decoded:
    machines = parse_hosts(text)
    queues, listed = {}, []
    for host in markup.parse(text, "qhost", "qhost").iterfind("host"):
        name = host.get("name", "")
        for queue in host.iterfind("queue"):
            values = _named(queue)
            queues[f"{queue.get('name')}@{name}"] = values | {
                "state": values.get("state_string", "")
            }
        listed += [_from_qhost(job, name) for job in host.iter("job")]
    # qhost lists the jobs of all users by default, and qstat only the caller's.
    found = _read_rows(listed, queues, all_users=True)
    return dataclasses.replace(found, machines=_occupied(machines, found.records, queues))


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


def _used(queues: _Queues) -> dict[str, int]:
    texts = {instance: values.get("slots_used", "") for instance, values in queues.items()}
    return {instance: int(text) for instance, text in texts.items() if text.isdecimal()}


def _occupied(
    machines: dict[str, MachineInfo], records: list[Report], queues: _Queues
) -> list[MachineInfo]:
    """Adds each machine's used slots and jobs, which a daemon would work out from a poll."""
    slots: dict[str, int] = defaultdict(int)
    for instance, slots_used in _used(queues).items():
        slots[instance.partition("@")[2]] += slots_used
    ids = defaultdict(list)
    for job in (record.job for record in records if isinstance(record, JobChanged)):
        for share in job.allocated_machines:
            ids[share.machine_name].append(job.job_id)
    return [replace(m, slots_used=slots.get(n), job_ids=ids[n]) for n, m in machines.items()]


def _read_rows(listed_rows: list[ListedRow], queues: _Queues, all_users: bool = False) -> Decoded:
    found, jobs = Decoded(), []
    placed, waiting = defaultdict(list), defaultdict(list)
    for listed in listed_rows:
        if not _ENDED.isdisjoint(listed.row.state):
            jobs.append(_ended(listed))
        elif listed.row.placed:
            placed[listed.row.job_id].append(listed)
        else:
            waiting[listed.row.number].append(listed)
    extra_rows = extra_master_rows(placed.values(), _used(queues), all_users=all_users)
    for rows in placed.values():
        first = next((listed for listed in rows if listed.role == "MASTER"), rows[0])
        jobs.append(job := _placed(first, rows, queues, extra_rows))
        # Which of a parallel job's tasks a row's usage covers depends on the options.
        if first.cpu is not None and job.slots == 1:
            found.usage.extend(task_usage(job, [TaskSample(cpu=first.cpu)]))
            found.stated[job.job_id] = Stated(cpu_time=first.cpu)
    jobs += (job for rows in waiting.values() for job in _waiting(rows))
    jobs.sort(key=lambda job: [int(part) for part in job.job_id.split(".")])
    found.records.extend(map(JobChanged, jobs))
    return found


def with_dispatch_time(job: JobReport, time: float | None) -> JobReport:
    """A job's `dispatchTime` is its first attempt's, so a rerun's needs another field."""
    specific = {"lastDispatchTime": time} if job.restarted else {}
    return replace(job, dispatch_time=time, drms_specific=job.drms_specific | specific)


def _job(listed: ListedRow, task: int | None, state: JobState, why: str | None) -> JobReport:
    job = reports.row_report(listed.row, task, state, why)
    # Rescheduling overwrites the submission time.
    job.submission_time = None if job.restarted else listed.row.submission_time
    if listed.has_request:
        request = listed.row.request
        job.current = replace(request.to_template(), dependencies=list(request.predecessors))
    return job


def _ended(listed: ListedRow) -> JobReport:
    tasks = count(listed.row.tasks)
    task = listed.row.task if tasks == 1 else None
    return replace(
        _job(listed, task, JobState.UNDETERMINED, SubState.NO_END_RECORD),
        annotation="it has ended; only the accounting file says how",
        slots=listed.row.slots if listed.row.request.has_fixed_slots else None,
        task_count=tasks or 1,
    )


def _placed(
    first: ListedRow, rows: list[ListedRow], queues: _Queues, extra_rows: dict[str, bool]
) -> JobReport:
    # A queue's suspension shows only in the job's rows under that queue, so all rows count.
    letters = "".join(dict.fromkeys("".join(reports.state_letters(listed.row) for listed in rows)))
    states = [queues[each.instance].get("state", "") for each in rows if each.instance in queues]
    state, why = reports.placed_state(letters, states)
    if why is SubState.SUSPENDED_BY_SUBORDINATION and not states:
        why = None
    job = _job(first, first.row.task, state, why)
    allocate(job, rows, extra_rows)
    return with_dispatch_time(job, first.row.dispatch_time)


def _waiting(rows: list[ListedRow]) -> Iterator[JobReport]:
    by_row = {id(listed.row): listed for listed in rows}

    def report_of(row: Row, task: int | None) -> JobReport:
        return _job(by_row[id(row)], task, *reports.waiting_state(row))

    return reports.waiting_reports((listed.row for listed in rows), report_of)
