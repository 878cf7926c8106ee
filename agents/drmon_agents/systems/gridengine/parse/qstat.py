"""Parses qstat's listings: of jobs (`-r`), and of queue instances with their jobs (`-f -F`)."""

import re
from dataclasses import dataclass, field
from datetime import UTC

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.quantities import amount
from drmon_agents.systems.gridengine.parse.ranges import Tasks, parse_ranges
from drmon_agents.systems.gridengine.parse.request import Request

#: A job number and one row's tasks. An array's tasks share a row only if their holds agree.
RowKey = tuple[str, Tasks]

_ROW_START, _ROW_END = "<job_list ", "</job_list>"
# A job's priority changes with time and with every other job, and no `Row` holds it.
_PRIORITY = re.compile(r"<JAT_prio>[-0-9.]*</JAT_prio>")
# The states of sge_status(5) in which a queue instance takes no job. The alarms (a, A) are left
# out, since the load of the instance's own jobs can raise them.
_OUT_OF_USE = {
    "u": "unreachable",
    "E": "in error",
    "c": "ambiguous",
    "o": "orphaned",
    "d": "disabled",
    "D": "disabled by calendar",
    "s": "suspended",
    "C": "suspended by calendar",
    "S": "suspended by subordination",
}


@dataclass(frozen=True, slots=True)
class Row:
    """A job, one running task of an array, or those of its waiting tasks that share a state."""

    number: str
    owner: str | None
    #: The letters of sge_status(5), such as `hqw` or `dRr`.
    state: str
    slots: int
    #: Empty unless the job is an array.
    tasks: Tasks
    #: The master queue instance, of a job that holds slots.
    instance: str | None
    submission_time: float | None
    dispatch_time: float | None
    awaits_jobs: bool
    request: Request

    @property
    def key(self) -> RowKey:
        return self.number, self.tasks

    @property
    def placed(self) -> bool:
        """Whether the job holds slots."""
        return "q" not in self.state and "w" not in self.state

    @property
    def task(self) -> int | None:
        """The first task. A row that holds slots has at most one."""
        return self.tasks[0][0] if self.tasks else None

    @property
    def job_id(self) -> str:
        """Only for a row that stands for one job or task."""
        return f"{self.number}.{self.task}" if self.tasks else self.number


@dataclass(frozen=True, slots=True)
class QueueInstance:
    queue: str
    host: str
    state: str
    slots: int
    #: The queue's limits for each slot. A limit is absent while a lower host value hides it.
    limits: dict[str, float]
    #: Each row has the slots that its job holds here.
    rows: tuple[Row, ...]
    #: Each resource's dominance letters: for example, `hc` is a consumable of the host.
    resources: dict[str, str] = field(default_factory=dict)


def unusable_because(state: str) -> str | None:
    """Why a queue instance with these state letters takes no job. None if it takes jobs."""
    return next((why for letter, why in _OUT_OF_USE.items() if letter in state), None)


def parse_jobs(text: str) -> list[Row]:
    root = markup.parse(text, "qstat", "job_info")
    rows = (parse_row(element) for element in root.iter("job_list"))
    return [row for row in rows if "z" not in row.state]


def parse_instances(text: str) -> dict[str, QueueInstance]:
    """By `queue@host`."""
    instances = {}
    for element in markup.parse(text, "qstat", "job_info").iter("Queue-List"):
        values = markup.fields(element)
        try:
            queue, host = values["name"].split("@")
            slots = int(values["slots_total"])
        except (KeyError, ValueError) as error:
            raise PollError(f"qstat listed a queue that cannot be read: {error!r}") from None
        limits, kinds = {}, {}
        for resource in element.iterfind("resource"):
            name = resource.get("name", "")
            kind = kinds[name] = resource.get("type", "")
            # `qf` is the queue's fixed value. Others are the host's, or a consumable's free amount.
            if kind == "qf" and (value := amount(resource.text or "")) is not None:
                limits[name] = value
        rows = tuple(parse_row(job) for job in element.iterfind("job_list"))
        instances[values["name"]] = QueueInstance(
            queue, host, values.get("state", ""), slots, limits, rows, kinds
        )
    return instances


def parse_row(element: markup.Element, zone: markup.Zone = UTC) -> Row:
    """From a `job_list` element."""
    values = markup.fields(element)
    # Open Cluster Scheduler prints JAT_submission_time.
    submitted = values.get("JB_submission_time") or values.get("JAT_submission_time")
    try:
        return Row(
            number=str(int(values["JB_job_number"])),
            owner=values.get("JB_owner"),
            state=values["state"],
            slots=int(values["slots"]),
            tasks=parse_ranges(values["tasks"]) if "tasks" in values else (),
            instance=values.get("queue_name"),
            submission_time=markup.timestamp(submitted, zone),
            dispatch_time=markup.timestamp(values.get("JAT_start_time"), zone),
            awaits_jobs="predecessor_jobs" in values or "ad_predecessor_jobs" in values,
            request=_request(element, values),
        )
    except (KeyError, ValueError) as error:
        # Leaving the job out would say that it has ended.
        raise PollError(f"qstat listed a job that cannot be read: {error!r}") from None


def _request(element: markup.Element, values: dict[str, str]) -> Request:
    def named(tag: str) -> dict[str, str]:
        return {e.get("name", ""): e.text or "" for e in element.iter(tag)} if tag in values else {}

    def listed(tag: str) -> tuple[str, ...]:
        return markup.texts(element, tag) if tag in values else ()

    return Request(
        name=values.get("full_job_name") or values.get("JB_name"),
        hard=named("hard_request"),
        soft=named("soft_request"),
        queues=listed("hard_req_queue"),
        parallel=next(iter(named("requested_pe").items()), None),
        predecessors=listed("predecessor_jobs_req"),
        array_predecessors=listed("ad_predecessor_jobs_req"),
        scoped=tuple(named("master_hard_request") | named("slave_hard_request")),
    )


class ListingParser:
    """`parse_jobs` with a cache of the last listing's rows, most of which the next one repeats."""

    def __init__(self) -> None:
        #: By the text from one row's start to the next: the row, and the tags that follow it.
        self._cache: dict[str, tuple[Row, str]] = {}

    def parse(self, text: str) -> list[Row]:
        """A damaged listing goes to `parse_jobs`, which needs the whole document to repair it."""
        head, *pieces = text.split(_ROW_START)
        cache, rows, between_rows = {}, [], [head]
        for piece in pieces:
            key = _PRIORITY.sub("", piece, 1)
            if not (found := self._cache.get(key) or _parse_piece(piece)):
                return parse_jobs(text)
            cache[key] = found
            row, after = found
            if "z" not in row.state:
                rows.append(row)
            if after:
                between_rows.append(after)
        root = markup.try_parse("".join(between_rows))
        if root is None or root.tag != "job_info" or root.find(".//job_list") is not None:
            return parse_jobs(text)
        self._cache = cache
        return rows


def _parse_piece(piece: str) -> tuple[Row, str] | None:
    inside, end, after = piece.partition(_ROW_END)
    element = markup.try_parse(f"{_ROW_START}{inside}{end}")
    if element is None or element.find(".//job_list") is not None:
        return None
    try:
        return parse_row(element), after.strip()
    except PollError:
        return None
