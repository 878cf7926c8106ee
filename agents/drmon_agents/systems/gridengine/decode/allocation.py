"""Works out where a job holds slots from its rows in one saved listing, where they show it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse.qstat import Row
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import SlotInfo


class ListedRow(NamedTuple):
    """A row, with the facts that only some options of qstat and qhost add."""

    row: Row
    #: As `queue@host`. Either part is empty if it is not known.
    instance: str
    #: MASTER or SLAVE, where there is a row for each slot.
    role: str | None = None
    #: The row stands under its queue instance, and has only the slots there.
    by_queue: bool = False
    #: The job's total, which `-r` shows for a parallel job.
    granted: int | None = None
    #: Whether `-r` was given.
    has_request: bool = False
    cpu: float | None = None


def extra_master_rows(
    jobs: Iterable[list[ListedRow]], used: Mapping[str, int], *, all_users: bool
) -> dict[str, bool]:
    """By queue instance: whether its MASTER rows take no slot, where its used slots show that."""
    rows: Counter[str] = Counter()
    doubtful: Counter[str] = Counter()
    for job_rows in jobs:
        rows.update(listed.instance for listed in job_rows)
        if _in_doubt(job_rows, master := _master(job_rows)):
            doubtful[master] += 1
    settled = {}
    for instance in doubtful.keys() & used.keys():
        if used[instance] == rows[instance] - doubtful[instance]:
            settled[instance] = True
        # If only some users are listed, other users' jobs could make up the difference.
        elif used[instance] == rows[instance] and all_users:
            settled[instance] = False
    return settled


def allocate(job: JobReport, job_rows: list[ListedRow], extra_rows: Mapping[str, bool]) -> None:
    """Sets the job's slots, queue and machines. The master host is first, if it is known."""
    first, master = job_rows[0], _master(job_rows)
    shares: dict[str, int | None]
    if first.role:
        shares = _by_rows(job_rows, master, extra_rows.get(master))
        # Without the master's row, a filter such as -q has left hosts out.
        total = first.granted or (_total(shares.values()) if master else None)
    elif first.by_queue:
        shares = {listed.instance: listed.row.slots for listed in job_rows}
        total = first.granted or _total(shares.values())
        master = first.instance if shares == {first.instance: total} else ""
    else:
        master, total = first.instance, first.row.slots
        shares = {master: 1 if total == 1 else None}
    hosts = defaultdict(list)
    for instance in sorted(shares, key=lambda instance: instance != master):
        if host := instance.partition("@")[2]:
            hosts[host].append(shares[instance])
    whole = total is not None and total == _total(shares.values())
    queues = {instance.partition("@")[0] for instance in ([master] if master else shares)}
    job.slots = total
    job.allocated_machines = [SlotInfo(host, _total(counts)) for host, counts in hosts.items()]
    job.queue_name = (queues.pop() or None) if len(queues) == 1 and (master or whole) else None
    if not (master or (whole and len(hosts) == 1)):
        job.drms_specific["masterUnknown"] = True


def _by_rows(job_rows: list[ListedRow], master: str, extra: bool | None) -> dict[str, int | None]:
    """Unless the PE has job_is_first_task, the MASTER row is one more than the slots."""
    rows = Counter(listed.instance for listed in job_rows)
    if any(listed.row.slots != 1 for listed in job_rows):
        return dict.fromkeys(rows)
    shares: dict[str, int | None] = dict(rows)
    if _in_doubt(job_rows, master):
        extra = {len(job_rows) - 1: True, len(job_rows): False}.get(job_rows[0].granted or 0, extra)
        shares[master] = None if extra is None else rows[master] - extra
    return shares


def _master(job_rows: list[ListedRow]) -> str:
    return next((listed.instance for listed in job_rows if listed.role == "MASTER"), "")


def _in_doubt(job_rows: list[ListedRow], master: str) -> bool:
    """A MASTER row that has SLAVE rows beside it may or may not take a slot."""
    return any(listed.instance == master and listed.role == "SLAVE" for listed in job_rows)


def _total(counts: Collection[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
