"""What agents say of machines, queues and reservations."""

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster, by_machine
from drmon_daemon.state.liveness import is_broken_off
from drmon_daemon.state.model import Reservation
from drmon_daemon.state.slot_time import counted_since, reserved_time, used_time
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import MachineInfo, ReservationInfo, SlotInfo

#: The earliest and the latest time at which something can have happened, as far as an agent knows.
Between = tuple[float | None, float | None]
#: A change that is dated this well, in seconds or as a part of the time so far, counts as exact.
_ALLOWANCE, _ALLOWED_PART = 15.0, 0.01
_RESERVED, _USED = "reservedSlotTime", "usedSlotTime"


def note_facts(cluster: Cluster, name: str, facts: MachineInfo | None) -> None:
    """From the host's own agent; null when its retained topic has been cleared."""
    if facts is None and name not in cluster.hosts:
        return
    host = cluster.host(name)
    if host.facts != facts:
        host.facts = facts
        _host_changed(cluster, name)


def note_listed(cluster: Cluster, lister: str, name: str, listed: MachineInfo | None) -> None:
    """From a scheduler agent; null when the scheduler no longer has the host."""
    if listed is None and name not in cluster.hosts:
        return
    host = cluster.host(name)
    if (host.listed, host.lister) != (listed, lister):
        host.listed, host.lister = listed, lister if listed else None
        _host_changed(cluster, name)


def _host_changed(cluster: Cluster, name: str) -> None:
    host = cluster.hosts[name]
    if host.facts is None and host.listed is None and host.silent:
        del cluster.hosts[name]
        cluster.gpu_readings.pop(name, None)
        cluster.idle_jobs.pop(name, None)
        cluster.brought.pop(name, None)
    cluster.host_changed(name)


def note_reservation(
    cluster: Cluster, lister: str, info: ReservationInfo, now: float, between: Between
) -> None:
    shares = [SlotInfo(*share) for share in by_machine(info.reserved_machines).items()]
    old = cluster.reservations.get(info.reservation_id)
    info = replace(info, reserved_machines=shares, floors=old.info.floors if old else ())
    if old and old.lister == lister and replace(old.info, update_time=info.update_time) == info:
        return
    if old is None:
        listed = lister in cluster.feeds and cluster.feeds[lister].listed
        new = Reservation(info, lister, first_seen=now, blind_until=0.0 if listed else now)
    elif old.info.reserved_slots == info.reserved_slots:
        new = old
    else:
        earliest, latest, vague = _dated(cluster, old, between, now)
        # The smaller size counts for the time in doubt, so that the total is a lower bound.
        grew = (info.reserved_slots or 0) > (old.info.reserved_slots or 0)
        when = latest if grew else earliest
        new = replace(old, resized=when, reserved_before=reserved_time(old, when) or 0.0)
        if vague:
            info = replace(info, floors=(_RESERVED,))
    info = replace(info, update_time=now)
    cluster.reservations[info.reservation_id] = replace(new, info=info, lister=lister)
    _reservation_changed(cluster, info)
    if old:
        _reservation_changed(cluster, old.info)


def end_reservation(
    cluster: Cluster,
    reservation_id: str,
    state: ReservationState,
    now: float,
    between: Between = (None, None),
) -> None:
    """Its `update_time` becomes its end or, if that is in doubt, the last time that it was seen."""
    if reservation := cluster.reservations.pop(reservation_id, None):
        end, _, vague = _dated(cluster, reservation, between, now)
        if state is ReservationState.EXPIRED and reservation.info.reserved_end_time:
            end, vague = min(reservation.info.reserved_end_time, now), False
        ended = replace(
            reservation.info,
            reservation_state=state,
            used_slots=0,
            reserved_slot_time=reserved_time(reservation, end),
            used_slot_time=used_time(cluster, reservation, end),
            counted_since=counted_since(reservation),
            floors=(_RESERVED, _USED) if vague else reservation.info.floors,
            update_time=end,
        )
        cluster.changes.ended_reservations.append(ended)
        _reservation_changed(cluster, ended)


def _dated(
    cluster: Cluster, reservation: Reservation, between: Between, now: float
) -> tuple[float, float, bool]:
    """The earliest and latest time of a change, and whether they are too far apart to be exact."""
    earliest, latest = between[0], min(between[1] or now, now)
    if earliest is None:
        feed = cluster.feeds.get(reservation.lister)
        # A poll's status and its records may come in either order.
        last_poll = (feed.covered or 0.0) if feed and is_broken_off(feed, now) else now
        last_poll = cluster.lapsed.get(reservation.lister, last_poll)
        earliest = max(last_poll, reservation.info.update_time or 0.0)
    earliest = min(max(earliest, reservation.resized), latest)
    least, most = (reserved_time(reservation, time) or 0.0 for time in (earliest, latest))
    allowed = max(_ALLOWANCE * (reservation.info.reserved_slots or 0), _ALLOWED_PART * least)
    return earliest, latest, most - least > allowed


def _reservation_changed(cluster: Cluster, info: ReservationInfo) -> None:
    cluster.changes.reservations.add(info.reservation_id)
    cluster.outdated_reservations.add(info.reservation_id)
    cluster.outdated_machines.update(share.machine_name for share in info.reserved_machines)
