"""The tables of `drmon machines` and `drmon reservations`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from drmon.api.job_ids import shown_id
from drmon.api.occupancy import JobOnMachine, JobsByMachine, slots_by_user
from drmon.api.wording import PLAIN
from drmon.display.table import Column, escape_controls, prose, table
from drmon.display.units import cpus, hours, marked, minute, used_of
from drmon_schemas.activity import Strays
from drmon_schemas.enums import Benchmark, ReservationState
from drmon_schemas.resources import MachineInfo, MachineReservation, ReservationInfo
from drmon_schemas.units import UNKNOWN, counted, duration, size
from drmon_schemas.wording import Wording

#: A reservation's ACL may name a whole class of students, and is repeated in each host's row.
MAX_ACL_NAMES = 3
#: Stands for the owners of strays whom the caller may not see.
OTHERS = "(others)"
#: How many of a flagged host's failed jobs are named.
MAX_FAILED_JOBS = 5


def _problems(machine: MachineInfo) -> list[str]:
    found = {
        "fails jobs": machine.suspicion is not None,
        "not in scheduler": machine.known_to_scheduler is False,
        "powered down": machine.powered_down,
        "no agent": machine.has_agent is False and not machine.powered_down,
        f"{counted(machine.unmeasured_jobs, 'job')} not measured": machine.unmeasured_jobs > 0,
        "drained": machine.drained,
        "unavailable": machine.available is False and not machine.drained,
        "stale": machine.stale,
    }
    reason = [machine.reason] if machine.reason else []
    return [problem for problem, present in found.items() if present] + reason


def _topology(machine: MachineInfo) -> str:
    # threadsPerCore defaults to 1, so it is not shown on its own.
    if machine.sockets is None and machine.cores_per_socket is None:
        return UNKNOWN
    counts = machine.sockets, machine.cores_per_socket, machine.threads_per_core
    return "x".join(UNKNOWN if count is None else str(count) for count in counts)


def _slots(machine: MachineInfo) -> str:
    used, offered = machine.slots_used, machine.slots
    # A disabled host offers fewer slots than its jobs still hold.
    over = used is not None and offered is not None and used > offered
    text = f"{used} ({offered} on offer)" if over else used_of(used, offered)
    figure = marked(text, stale=machine.stale)
    return f"{figure} ({machine.slots_suspended} suspended)" if machine.slots_suspended else figure


def _memory(machine: MachineInfo) -> str:
    total = size(machine.phys_memory)
    return total if machine.memory_used is None else f"{size(machine.memory_used)}/{total}"


def _allocated(machine: MachineInfo) -> str:
    return "" if machine.memory_allocated is None else size(machine.memory_allocated)


def _strays(machine: MachineInfo) -> list[str]:
    return [f"{each.owner or OTHERS}:{each.processes}" for each in machine.strays or ()]


def _colour(machine: MachineInfo) -> str | None:
    return "red" if machine.suspicion else "yellow" if _problems(machine) else None


def _host_title(words: Wording) -> str:
    return "MACHINE" if words.host == PLAIN.host else words.host.upper()


def _slots_title(words: Wording) -> str:
    return f"{words.slot.upper()}S"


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


def _acl_summary(reservation: ReservationInfo | None) -> str:
    if not (names := _acl_names(reservation) if reservation else []):
        return ""
    rest = [f"{len(names) - MAX_ACL_NAMES} more"] if names[MAX_ACL_NAMES:] else []
    return f"(for {', '.join(names[:MAX_ACL_NAMES] + rest)})"


def _reservation_cell(here: MachineReservation, ownerless: Mapping[str, ReservationInfo]) -> str:
    who = here.owner or _acl_summary(ownerless.get(here.reservation_id))
    parts = here.reservation_id, who, used_of(here.used_slots, here.reserved_slots)
    text, state = " ".join(filter(None, parts)), here.reservation_state
    return f"{text} {state.lower()}" if state and state is not ReservationState.RUNNING else text


def _rating(machine: MachineInfo) -> str:
    if (rating := machine.rating) is None:
        return ""
    name = "HEPScore23" if rating.benchmark is Benchmark.HEPSCORE23 else rating.benchmark
    return f"{rating.value:g} {name}"


def machine_table(
    machines: Sequence[MachineInfo],
    width: int | None,
    jobs: JobsByMachine | None = None,
    ownerless: Mapping[str, ReservationInfo] | None = None,
    words: Wording = PLAIN,
) -> list[str]:
    by_machine = jobs or {}
    names = {row.job.job_id: shown_id(row.job) for here in by_machine.values() for row in here}

    def users(machine: MachineInfo) -> list[str]:
        return slots_by_user(by_machine.get(machine.name, []))

    def reservations(machine: MachineInfo) -> list[str]:
        return [_reservation_cell(here, ownerless or {}) for here in machine.reservations]

    columns: list[Column[MachineInfo]] = [
        Column(_host_title(words), lambda machine: machine.name),
        Column(
            "STATUS",
            lambda machine: _problems(machine) or ("ok" if machine.available else UNKNOWN),
            min_width=11,
            wraps=True,
            colour=_colour,
        ),
        Column("TOPOLOGY", _topology, drop_order=7),
        Column(_slots_title(words), _slots, right=True, min_width=10, wraps=True),
        Column("LIMITED BY", _limits, min_width=11, wraps=True, drop_order=3),
        Column("QUOTAS", _quotas, min_width=18, wraps=True, drop_order=3, hide_if_empty=True),
        Column("LOAD", _load, right=True, drop_order=6),
        Column("MEMORY", _memory, right=True, drop_order=4),
        Column("ALLOCATED", _allocated, right=True, drop_order=5, hide_if_empty=True),
        Column("RATING", _rating, right=True, drop_order=6, hide_if_empty=True),
        Column("GPUS", _gpus, min_width=12, wraps=True, drop_order=7, hide_if_empty=True),
        Column("AGENT", lambda m: m.agent_version or "", drop_order=8, hide_if_empty=True),
        Column(
            "JOBS",
            lambda machine: [names.get(job_id, job_id) for job_id in machine.job_ids],
            min_width=min(max(map(len, names.values()), default=6), 12) + len(" (+99)"),
            drop_order=5,
        ),
        Column("USERS", users, min_width=9, wraps=True, drop_order=2),
        Column("STRAYS", _strays, min_width=12, drop_order=3, hide_if_empty=True),
        Column("RESERVATIONS", reservations, min_width=12, wraps=True, drop_order=1),
    ]
    return table(columns, machines, width)


def machine_job_table(
    jobs: Sequence[JobOnMachine], width: int | None, words: Wording = PLAIN
) -> list[str]:
    columns: list[Column[JobOnMachine]] = [
        Column(_host_title(words), lambda row: row.machine_name),
        Column("JOB", lambda row: shown_id(row.job)),
        Column("NAME", lambda row: row.job.job_name, min_width=12, drop_order=2),
        Column("OWNER", lambda row: row.job.job_owner, min_width=10),
        Column("STATE", lambda row: marked(row.job.job_state, stale=row.job.stale), drop_order=3),
        Column(_slots_title(words), lambda row: "local" if row.local else row.slots, right=True),
        Column("RESERVATION", lambda row: row.job.reservation_id, min_width=11, drop_order=1),
        Column(
            "LEFT",
            lambda row: marked(duration(row.job.wallclock_remaining), stale=row.job.stale),
            right=True,
        ),
    ]
    return table(columns, jobs, width)


def stray_table(machines: Sequence[MachineInfo], width: int | None, words: Wording) -> list[str]:
    columns: list[Column[tuple[str, Strays]]] = [
        Column(_host_title(words), lambda row: row[0]),
        Column("OWNER", lambda row: row[1].owner or OTHERS, min_width=10),
        Column("PROCESSES", lambda row: row[1].processes, right=True),
        Column("CPUS NOW", lambda row: cpus(row[1].cpus), right=True),
        Column("MEMORY", lambda row: size(row[1].memory), right=True),
        Column("COMMANDS", lambda row: row[1].commands, min_width=12, drop_order=1),
    ]
    return table(columns, [(m.name, each) for m in machines for each in m.strays or ()], width)


def suspicions(machines: Sequence[MachineInfo], width: int | None) -> list[str]:
    """The evidence against each machine that is flagged."""
    lines = []
    for machine in machines:
        if found := machine.suspicion:
            text = (
                f"{machine.name}: {found.summary} The last failure was at {minute(found.latest)}."
            )
            if found.job_ids:
                text += f" Latest jobs: {', '.join(found.job_ids[::-1][:MAX_FAILED_JOBS])}."
            lines += prose(text, width, hanging="  ")
    return lines


def machine_advice(machines: Sequence[MachineInfo], words: Wording = PLAIN) -> list[str]:
    advice = []
    if any(machine.strays for machine in machines):
        advice.append("STRAYS: each user's processes that belong to no job.")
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
        advice.append(escape_controls(f"{where}: {notice}."))
    if any(machine.drms_specific.get("quotasRead") is False for machine in machines):
        advice.append(f"quotas not read: fewer jobs may run there than {_slots_title(words)} says.")
    return advice


def _use_by_host(reservation: ReservationInfo) -> list[str]:
    used = {host.machine_name: host.slots for host in reservation.used_machines}
    reserved = {host.machine_name: host.slots for host in reservation.reserved_machines}
    # If the reservation's use is known, a host that is not in `used_machines` has no slots in use.
    absent = None if reservation.used_slots is None else 0
    shares = {name: used_of(used.get(name, absent), reserved.get(name)) for name in reserved | used}
    return [f"{name} {marked(text, stale=reservation.stale)}" for name, text in shares.items()]


def _acl_names(reservation: ReservationInfo) -> list[str]:
    acls = {
        "": reservation.users_acl,
        "group ": reservation.groups_acl,
        "account ": reservation.accounts_acl,
    }
    entries = [(kind, name) for kind, names in acls.items() for name in names or ()]
    # Slurm puts a minus before the names that it denies.
    barred = [f"not {kind}{name[1:]}" for kind, name in entries if name.startswith("-")]
    named = [kind + name for kind, name in entries if not name.startswith("-")]
    return (named or ["anyone"]) + barred if entries else []


def _is_counted_late(reservation: ReservationInfo) -> bool:
    """Whether drmon began counting slot-hours after the reservation had started."""
    begun = reservation.used_slot_time or reservation.reserved_slot_time
    return bool(begun) and (reservation.counted_since or 0) > (reservation.reserved_start_time or 0)


def has_floors(reservation: ReservationInfo) -> bool:
    return _is_counted_late(reservation) or bool(reservation.floors)


def _counted_since(reservation: ReservationInfo) -> str:
    late = _is_counted_late(reservation)
    return minute(reservation.counted_since) if late else ""


def _slot_hours(reservation: ReservationInfo) -> str:
    used, reserved = reservation.used_slot_time, reservation.reserved_slot_time
    if not (used or reserved):
        return ""
    late = _is_counted_late(reservation)
    part = marked(hours(used), partial=late or "usedSlotTime" in reservation.floors)
    whole = marked(hours(reserved), partial=late or "reservedSlotTime" in reservation.floors)
    return marked(f"{part}/{whole}", stale=reservation.stale)


def _remarks(reservation: ReservationInfo, words: Wording) -> list[str]:
    outside = reservation.outside_slots
    remarks = [f"{counted(outside, words.slot)} held from outside"] if outside else []
    return ["maintenance", *remarks] if reservation.maintenance else remarks


def reservation_table(
    reservations: Sequence[ReservationInfo], width: int | None, words: Wording = PLAIN
) -> list[str]:
    columns: list[Column[ReservationInfo]] = [
        Column("ID", lambda r: r.reservation_id),
        Column("NAME", lambda r: r.reservation_name, min_width=10, drop_order=3),
        Column("OWNER", lambda r: r.owner, min_width=10),
        Column(
            "STATE",
            lambda r: marked(r.reservation_state or UNKNOWN, stale=r.stale),
            colour=lambda r: "red" if r.reservation_state is ReservationState.ERROR else None,
            drop_order=1,
        ),
        Column("START", lambda r: minute(r.reserved_start_time), drop_order=4),
        Column("END", lambda r: minute(r.reserved_end_time), drop_order=2),
        Column(
            _slots_title(words),
            lambda r: marked(used_of(r.used_slots, r.reserved_slots), stale=r.stale),
            right=True,
        ),
        Column(f"{words.host.upper()}S", _use_by_host, min_width=20, wraps=True),
        Column(f"{words.slot.upper()}-HOURS", _slot_hours, right=True, hide_if_empty=True),
        Column("COUNTED SINCE", _counted_since, drop_order=7, hide_if_empty=True),
        Column("JOBS", lambda r: r.job_ids, min_width=10, drop_order=5),
        Column("USERS", _acl_names, min_width=10, drop_order=6),
        Column("NOTE", lambda r: _remarks(r, words), min_width=12, wraps=True, hide_if_empty=True),
    ]
    return table(columns, reservations, width)
