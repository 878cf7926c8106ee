"""The tables of `drmon machines` and `drmon reservations`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from drmon.api.job_ids import shown_id
from drmon.api.occupants import Holder, Holders, slots_by_user
from drmon.display.table import Column, as_text, table
from drmon.display.units import (
    UNKNOWN,
    counted,
    duration,
    hours,
    marked,
    moment,
    occupancy,
    plain,
    share,
    size,
)
from drmon_schemas.enums import Benchmark, ReservationState
from drmon_schemas.resources import MachineInfo, MachineReservation, ReservationInfo

T = TypeVar("T")
#: An ACL may name a whole class, and each of its hosts has a row.
MOST_ADMITTED = 3


def _telling(columns: list[Column[T]], rare: list[Column[T]], rows: Sequence[T]) -> list[Column[T]]:
    """Without those rare columns that would be empty."""
    return [column for column in columns if column not in rare or any(map(column.cell, rows))]


def _troubles(machine: MachineInfo) -> list[str]:
    found = {
        "not in scheduler": machine.known_to_scheduler is False,
        "powered down": machine.powered_down,
        "no agent": machine.has_agent is False and not machine.powered_down,
        f"{counted(machine.unmeasured_jobs, 'job')} not measured": machine.unmeasured_jobs > 0,
        "unavailable": machine.available is False,
        "stale": machine.stale,
    }
    reason = [machine.reason] if machine.reason else []
    return [trouble for trouble, present in found.items() if present] + reason


def _topology(machine: MachineInfo) -> str:
    # threadsPerCore is 1 when nothing is known, so alone it says nothing.
    if machine.sockets is None and machine.cores_per_socket is None:
        return UNKNOWN
    return f"{plain(machine.sockets)}x{plain(machine.cores_per_socket)}x{machine.threads_per_core}"


def _slots(machine: MachineInfo) -> str:
    figure = marked(occupancy(machine.slots_used, machine.slots), stale=machine.stale)
    return f"{figure} ({machine.slots_suspended} suspended)" if machine.slots_suspended else figure


def _limits(machine: MachineInfo) -> list[str]:
    unread = machine.drms_specific.get("quotasRead") is False
    return [machine.slots_limited_by or "", "quotas not read" if unread else ""]


def _quotas(machine: MachineInfo) -> list[str]:
    quotas = machine.drms_specific.get("quotas")
    return [f"{text} [{rule}]" for rule, text in quotas.items()] if isinstance(quotas, dict) else []


def _gpus(machine: MachineInfo) -> list[str]:
    return [f"{n}x {name}" for name, n in Counter(g.name or "GPU" for g in machine.gpus).items()]


def _load(machine: MachineInfo) -> str:
    return UNKNOWN if machine.load is None else marked(f"{machine.load:.2f}", stale=machine.stale)


def _for_whom(reservation: ReservationInfo | None) -> str:
    if not (names := _admitted(reservation) if reservation else []):
        return ""
    rest = [f"{len(names) - MOST_ADMITTED} more"] if names[MOST_ADMITTED:] else []
    return f"(for {', '.join(names[:MOST_ADMITTED] + rest)})"


def _holder(hold: MachineReservation, ownerless: Mapping[str, ReservationInfo]) -> str:
    who = hold.owner or _for_whom(ownerless.get(hold.reservation_id))
    parts = hold.reservation_id, who, share(hold.used_slots, hold.reserved_slots)
    text = " ".join(filter(None, parts))
    state = hold.reservation_state
    return f"{text} {state.lower()}" if state and state is not ReservationState.RUNNING else text


def _rating(machine: MachineInfo) -> str:
    if (rating := machine.rating) is None:
        return ""
    name = "HEPScore23" if rating.benchmark is Benchmark.HEPSCORE23 else rating.benchmark
    return f"{rating.value:g} {name}"


_RATING: Column[MachineInfo] = Column("RATING", _rating, right=True, spare=6)
_QUOTAS: Column[MachineInfo] = Column("QUOTAS", _quotas, least=18, wraps=True, spare=3)
_GPUS: Column[MachineInfo] = Column("GPUS", _gpus, least=12, wraps=True, spare=7)
_AGENT: Column[MachineInfo] = Column("AGENT", lambda machine: machine.agent_version or "", spare=8)


def machine_table(
    machines: Sequence[MachineInfo],
    width: int | None,
    holders: Holders | None = None,
    ownerless: Mapping[str, ReservationInfo] | None = None,
) -> list[str]:
    held = holders or {}
    names = {h.job.job_id: shown_id(h.job) for here in held.values() for h in here}
    columns: list[Column[MachineInfo]] = [
        Column("MACHINE", lambda machine: machine.name),
        Column(
            "STATUS",
            lambda machine: _troubles(machine) or ("ok" if machine.available else UNKNOWN),
            least=11,
            wraps=True,
            colour=lambda machine: "yellow" if _troubles(machine) else None,
        ),
        Column("TOPOLOGY", _topology, spare=4),
        Column("SLOTS", _slots, right=True, least=10, wraps=True),
        Column("LIMITED BY", _limits, least=11, wraps=True, spare=3),
        _QUOTAS,
        Column("LOAD", _load, right=True, spare=6),
        Column("MEMORY", lambda machine: size(machine.phys_memory), right=True, spare=7),
        _RATING,
        _GPUS,
        _AGENT,
        Column(
            "JOBS",
            lambda machine: [names.get(job_id, job_id) for job_id in machine.job_ids],
            least=min(max(map(len, names.values()), default=6), 12) + len(" (+99)"),
            spare=5,
        ),
        Column(
            "USERS", lambda m: slots_by_user(held.get(m.name, [])), least=9, wraps=True, spare=2
        ),
        Column(
            "RESERVATIONS",
            lambda m: [_holder(hold, ownerless or {}) for hold in m.reservations],
            least=12,
            wraps=True,
            spare=1,
        ),
    ]
    return table(_telling(columns, [_QUOTAS, _RATING, _GPUS, _AGENT], machines), machines, width)


_HOLDER_COLUMNS: list[Column[Holder]] = [
    Column("MACHINE", lambda h: h.machine_name),
    Column("JOB", lambda h: shown_id(h.job)),
    Column("NAME", lambda h: plain(h.job.job_name), least=12, spare=2),
    Column("OWNER", lambda h: plain(h.job.job_owner), least=10),
    Column("STATE", lambda h: marked(h.job.job_state, stale=h.job.stale), spare=3),
    Column("SLOTS", lambda h: "local" if h.local else plain(h.slots), right=True),
    Column("RESERVATION", lambda h: plain(h.job.reservation_id), least=11, spare=1),
    Column(
        "LEFT", lambda h: marked(duration(h.job.wallclock_remaining), stale=h.job.stale), right=True
    ),
]


def holder_table(holders: Sequence[Holder], width: int | None) -> list[str]:
    return table(_HOLDER_COLUMNS, holders, width)


def machine_advice(machines: Sequence[MachineInfo]) -> list[str]:
    advice = []
    if any(machine.known_to_scheduler is False for machine in machines):
        advice.append(
            "not in scheduler: if it knows the host by another name, give the agent --name."
        )
    if any(map(_quotas, machines)):
        advice.append("QUOTAS: slots for some users, projects or parallel environments (PEs).")
    notices = defaultdict(list)
    for machine in machines:
        if notice := machine.drms_specific.get("slotsNotice"):
            notices[str(notice)].append(machine.name)
    for notice, names in notices.items():
        where = names[0] if len(names) == 1 else counted(len(names), "machine")
        advice.append(as_text(f"{where}: {notice}."))
    if any(machine.drms_specific.get("quotasRead") is False for machine in machines):
        advice.append("quotas not read: fewer jobs may run there than SLOTS says.")
    return advice


def _use_by_host(reservation: ReservationInfo) -> list[str]:
    used = {host.machine_name: host.slots for host in reservation.used_machines}
    reserved = {host.machine_name: host.slots for host in reservation.reserved_machines}
    # Once occupancy is known, a host that it does not list has no slots in use.
    absent = None if reservation.used_slots is None else 0
    shares = {name: share(used.get(name, absent), reserved.get(name)) for name in reserved | used}
    return [f"{name} {marked(text, stale=reservation.stale)}" for name, text in shares.items()]


def _admitted(reservation: ReservationInfo) -> list[str]:
    acls = {
        "": reservation.users_acl,
        "group ": reservation.groups_acl,
        "account ": reservation.accounts_acl,
    }
    entries = [(kind, name) for kind, names in acls.items() for name in names or ()]
    # Slurm puts a minus before those whom it keeps out.
    barred = [f"not {kind}{name[1:]}" for kind, name in entries if name.startswith("-")]
    named = [kind + name for kind, name in entries if not name.startswith("-")]
    return (named or ["anyone"]) + barred if entries else []


def is_counted_late(reservation: ReservationInfo) -> bool:
    """Whether its slot-hours lack its beginning."""
    begun = reservation.used_slot_time or reservation.reserved_slot_time
    return bool(begun) and (reservation.counted_since or 0) > (reservation.reserved_start_time or 0)


def has_floors(reservation: ReservationInfo) -> bool:
    return is_counted_late(reservation) or bool(reservation.floors)


def _counted_since(reservation: ReservationInfo) -> str:
    return moment(reservation.counted_since, seconds=False) if is_counted_late(reservation) else ""


def _slot_hours(reservation: ReservationInfo) -> str:
    used, reserved = reservation.used_slot_time, reservation.reserved_slot_time
    if not (used or reserved):
        return ""
    late = is_counted_late(reservation)
    part = marked(hours(used), partial=late or "usedSlotTime" in reservation.floors)
    whole = marked(hours(reserved), partial=late or "reservedSlotTime" in reservation.floors)
    return marked(f"{part}/{whole}", stale=reservation.stale)


def _remarks(reservation: ReservationInfo) -> list[str]:
    outside = reservation.outside_slots
    remarks = [f"{counted(outside, 'slot')} held from outside"] if outside else []
    return ["maintenance", *remarks] if reservation.maintenance else remarks


_SLOT_HOURS: Column[ReservationInfo] = Column("SLOT-HOURS", _slot_hours, right=True)
_SINCE: Column[ReservationInfo] = Column("COUNTED SINCE", _counted_since, spare=7)
_NOTE: Column[ReservationInfo] = Column("NOTE", _remarks, least=12, wraps=True)
_RESERVATION_COLUMNS: list[Column[ReservationInfo]] = [
    Column("ID", lambda r: r.reservation_id),
    Column("NAME", lambda r: plain(r.reservation_name), least=10, spare=3),
    Column("OWNER", lambda r: plain(r.owner), least=10),
    Column(
        "STATE",
        lambda r: marked(plain(r.reservation_state), stale=r.stale),
        colour=lambda r: "red" if r.reservation_state is ReservationState.ERROR else None,
        spare=1,
    ),
    Column("START", lambda r: moment(r.reserved_start_time, seconds=False), spare=4),
    Column("END", lambda r: moment(r.reserved_end_time, seconds=False), spare=2),
    Column(
        "SLOTS", lambda r: marked(share(r.used_slots, r.reserved_slots), stale=r.stale), right=True
    ),
    Column("HOSTS", _use_by_host, least=20, wraps=True),
    _SLOT_HOURS,
    _SINCE,
    Column("JOBS", lambda r: r.job_ids, least=10, spare=5),
    Column("USERS", _admitted, least=10, spare=6),
    _NOTE,
]


def reservation_table(reservations: Sequence[ReservationInfo], width: int | None) -> list[str]:
    return table(
        _telling(_RESERVATION_COLUMNS, [_SLOT_HOURS, _SINCE, _NOTE], reservations),
        reservations,
        width,
    )
