"""Works out where a job holds slots from its rows in one saved listing, as far as they tell."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse.qstat import Row
from drmon_schemas.resources import SlotInfo


class Sighting(NamedTuple):
    """A row, and what its place in the output adds."""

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


class Allocation(NamedTuple):
    slots: int | None
    machines: list[SlotInfo]
    queue: str | None
    #: The first of `machines` is the master host.
    has_master: bool


def extra_master_rows(
    jobs: Iterable[Sequence[Sighting]], used: Mapping[str, int], *, all_users: bool
) -> dict[str, bool]:
    """For the queue instances whose used slots settle it: whether MASTER rows take no slot."""
    rows: Counter[str] = Counter()
    doubtful: Counter[str] = Counter()
    for own in jobs:
        rows.update(seen.instance for seen in own)
        doubtful.update(instance for instance in [_master(own)] if _in_doubt(own, instance))
    settled = {}
    for instance in doubtful.keys() & used.keys():
        if used[instance] == rows[instance] - doubtful[instance]:
            settled[instance] = True
        # Else the jobs of other users could make up the difference.
        elif used[instance] == rows[instance] and all_users:
            settled[instance] = False
    return settled


def allocate(own: Sequence[Sighting], extra_rows: Mapping[str, bool]) -> Allocation:
    first, master = own[0], _master(own)
    shares: dict[str, int | None]
    if first.role:
        shares = _by_rows(own, master, extra_rows.get(master))
        # Without the master's row, a filter such as -q has left hosts out.
        total = first.granted or (_total(shares.values()) if master else None)
    elif first.by_queue:
        shares = {seen.instance: seen.row.slots for seen in own}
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
    return Allocation(
        slots=total,
        machines=[SlotInfo(host, _total(counts)) for host, counts in hosts.items()],
        queue=(queues.pop() or None) if len(queues) == 1 and (master or whole) else None,
        has_master=bool(master) or (whole and len(hosts) == 1),
    )


def _by_rows(own: Sequence[Sighting], master: str, extra: bool | None) -> dict[str, int | None]:
    """Unless the PE has job_is_first_task, the MASTER row is one more than the slots."""
    rows = Counter(seen.instance for seen in own)
    if any(seen.row.slots != 1 for seen in own):
        return dict.fromkeys(rows)
    shares: dict[str, int | None] = dict(rows)
    if _in_doubt(own, master):
        extra = {len(own) - 1: True, len(own): False}.get(own[0].granted or 0, extra)
        shares[master] = None if extra is None else rows[master] - extra
    return shares


def _master(own: Sequence[Sighting]) -> str:
    return next((seen.instance for seen in own if seen.role == "MASTER"), "")


def _in_doubt(own: Sequence[Sighting], master: str) -> bool:
    return any(seen.instance == master and seen.role == "SLAVE" for seen in own)


def _total(counts: Iterable[int | None]) -> int | None:
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
