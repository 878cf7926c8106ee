"""Applies reports on reservations, and counts the slot seconds that they reserve and use."""

from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.stretches import charged, length_is_known, rates, span, stretches
from drmon_daemon.state.job_index import by_machine
from drmon_daemon.state.model import Job, Reservation
from drmon_daemon.state.senders.liveness import polls_have_stopped
from drmon_schemas.enums import ReservationState, SubState
from drmon_schemas.resources import ReservationInfo, SlotInfo


def counted_since(reservation: Reservation) -> float:
    start = reservation.info.reserved_start_time
    return max(start or reservation.first_seen, reservation.missed_until)


def _overlap(reservation: Reservation, start: float, stop: float) -> float:
    end = reservation.info.reserved_end_time
    return max(0.0, min(stop, end or stop) - max(start, counted_since(reservation)))


def reserved_time(reservation: Reservation, now: float) -> float | None:
    if (slots := reservation.info.reserved_slots) is None:
        return None
    since_change = slots * _overlap(reservation, reservation.resized, now)
    return min(reservation.reserved_before + since_change, MAX_SECONDS)


def used_time(cluster: Cluster, reservation: Reservation, now: float) -> float:
    jobs = cluster.jobs.in_reservation(reservation.info.reservation_id)
    running = sum(_held(reservation, job, now) for job in jobs)
    return min(max(0.0, reservation.used + running), MAX_SECONDS)


def settle(cluster: Cluster, job: Job) -> None:
    """Add the slot seconds of the job's finished attempts to its reservation's total."""
    key = job.report.reservation_id if job.report else None
    if key and (reservation := cluster.reservations.get(key)):
        over = _held(reservation, job, None)
        # The id may have belonged to an earlier reservation, or the job to a different one.
        before = job.reserved if job.reserved_in == (key, reservation.first_seen) else 0.0
        if over != before:
            reservation.used += over - before
            job.reserved, job.reserved_in = over, (key, reservation.first_seen)
            cluster.changes.reservations.add(key)
        if _USED not in reservation.info.floors and _lacks_an_attempt(job):
            reservation.info = replace(reservation.info, floors=(*reservation.info.floors, _USED))
            _reservation_changed(cluster, reservation.info)


def _lacks_an_attempt(job: Job) -> bool:
    """Whether the job has run for an unknown time, and no record is still to come that dates it."""
    return any(
        not length_is_known(job, index, attempt.finished)
        for index, attempt in enumerate(job.attempts)
        if (end := attempt.end and attempt.end.end) or job.ended_at is not None
        if not (end and end.cause == SubState.START_FAILED)
    )


def _held(reservation: Reservation, job: Job, now: float | None) -> float:
    """The slot seconds of the job's running attempt or, with no `now`, of its finished ones."""
    total = 0.0
    for index, attempt in enumerate(job.attempts):
        times = span(job, index) if length_is_known(job, index, attempt.finished) else None
        if times and (times[1] is None) == (now is not None):
            stop = times[1] or now or 0
            own = rates(attempt, stretches(attempt, *times, stop), stop)
            until = min(stop, reservation.info.reserved_end_time or stop)
            known = [each for each in own if each.slots is not None]
            total += charged(known, "slots", until, counted_since(reservation)) or 0
    return total


#: The earliest and the latest time at which a change can have happened, as its agent knows them.
Between = tuple[float | None, float | None]
#: A change counts as exactly dated if it is within these seconds, or this part of the time so far.
_ALLOWANCE, _ALLOWED_PART = 15.0, 0.01
_RESERVED, _USED = "reservedSlotTime", "usedSlotTime"


def note_reservation(
    cluster: Cluster, listed_by: str, info: ReservationInfo, now: float, between: Between
) -> None:
    shares = [SlotInfo(*share) for share in by_machine(info.reserved_machines).items()]
    old = cluster.reservations.get(info.reservation_id)
    info = replace(info, reserved_machines=shares, floors=old.info.floors if old else ())
    unchanged = old and replace(old.info, update_time=info.update_time) == info
    if old and unchanged and old.listed_by == listed_by:
        return
    if old is None:
        listed = listed_by in cluster.schedulers and cluster.schedulers[listed_by].listed
        new = Reservation(info, listed_by, first_seen=now, missed_until=0.0 if listed else now)
    elif old.info.reserved_slots == info.reserved_slots:
        new = old
    else:
        earliest, latest, vague = _dated(cluster, old, between, now)
        # Count the smaller size for the uncertain period, so that the total is a lower bound.
        grew = (info.reserved_slots or 0) > (old.info.reserved_slots or 0)
        when = latest if grew else earliest
        new = replace(old, resized=when, reserved_before=reserved_time(old, when) or 0.0)
        if vague and _RESERVED not in info.floors:
            info = replace(info, floors=(_RESERVED, *info.floors))
    info = replace(info, update_time=now)
    cluster.reservations[info.reservation_id] = replace(new, info=info, listed_by=listed_by)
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
    """`update_time` becomes the reservation's end or, if that is uncertain, its last sighting."""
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
        scheduler = cluster.schedulers.get(reservation.listed_by)
        # A poll's status and its records may come in either order.
        stopped = scheduler and polls_have_stopped(scheduler, now)
        last_poll = (scheduler.covered or 0.0) if scheduler and stopped else now
        last_poll = cluster.last_poll_before_gap.get(reservation.listed_by, last_poll)
        earliest = max(last_poll, reservation.info.update_time or 0.0)
    earliest = min(max(earliest, reservation.resized), latest)
    least, most = (reserved_time(reservation, time) or 0.0 for time in (earliest, latest))
    allowed = max(_ALLOWANCE * (reservation.info.reserved_slots or 0), _ALLOWED_PART * least)
    return earliest, latest, most - least > allowed


def _reservation_changed(cluster: Cluster, info: ReservationInfo) -> None:
    cluster.changes.reservations.add(info.reservation_id)
    cluster.outdated_reservations.add(info.reservation_id)
    cluster.outdated_machines.update(share.machine_name for share in info.reserved_machines)
