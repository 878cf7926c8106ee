"""Parses qstat's listings: of jobs (`-r`), and of queue instances with their jobs (`-f -F`)."""

from dataclasses import dataclass, field
from datetime import UTC

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.quantities import amount, ranges
from drmon_agents.systems.gridengine.parse.request import Request


@dataclass(frozen=True, slots=True)
class Row:
    """A job, one running task of an array, or those of its waiting tasks that share a state."""

    number: str
    owner: str | None
    #: The letters of sge_status(5), such as `hqw` or `dRr`.
    state: str
    slots: int
    #: Empty unless the job is an array.
    tasks: tuple[range, ...]
    #: The master queue instance, of a job that holds slots.
    instance: str | None
    submission_time: float | None
    dispatch_time: float | None
    awaits_jobs: bool
    request: Request

    @property
    def placed(self) -> bool:
        return "q" not in self.state and "w" not in self.state

    @property
    def job_id(self) -> str:
        """Of a row that stands for one job or task."""
        return f"{self.number}.{self.tasks[0][0]}" if self.tasks else self.number


@dataclass(frozen=True, slots=True)
class QueueInstance:
    queue: str
    host: str
    state: str
    slots: int
    #: Its own limits, for each slot. One is absent while a lower value of the host's hides it.
    limits: dict[str, float]
    #: Each row has the slots that its job holds here.
    rows: tuple[Row, ...]
    #: Whose each resource's value is, and of what kind: `hc` is the host's consumable.
    resources: dict[str, str] = field(default_factory=dict)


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
            # "Queue, fixed". Other values belong to the host, or are what is left of a consumable.
            if kind == "qf" and (value := amount(resource.text or "")) is not None:
                limits[name] = value
        rows = tuple(parse_row(job) for job in element.iterfind("job_list"))
        instances[values["name"]] = QueueInstance(
            queue, host, values.get("state", ""), slots, limits, rows, kinds
        )
    return instances


def parse_row(element: markup.Element, zone: markup.Zone = UTC) -> Row:
    """From a `job_list`."""
    values = markup.fields(element)
    # The second name is Open Cluster Scheduler's.
    submitted = values.get("JB_submission_time") or values.get("JAT_submission_time")
    try:
        return Row(
            number=str(int(values["JB_job_number"])),
            owner=values.get("JB_owner"),
            state=values["state"],
            slots=int(values["slots"]),
            tasks=ranges(values["tasks"]) if "tasks" in values else (),
            instance=values.get("queue_name"),
            submission_time=markup.instant(submitted, zone),
            dispatch_time=markup.instant(values.get("JAT_start_time"), zone),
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
