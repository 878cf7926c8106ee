"""A reservation's slots times seconds so far: reserved, and held by its jobs."""

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job, Reservation
from drmon_daemon.state.stretches import charged, rates, span, stretches


def counted_since(reservation: Reservation) -> float:
    start = reservation.info.reserved_start_time
    return max(start or reservation.first_seen, reservation.blind_until)


def _overlap(reservation: Reservation, start: float, stop: float) -> float:
    end = reservation.info.reserved_end_time
    return max(0.0, min(stop, end or stop) - max(start, counted_since(reservation)))


def reserved_time(reservation: Reservation, now: float) -> float | None:
    if (slots := reservation.info.reserved_slots) is None:
        return None
    since_change = slots * _overlap(reservation, reservation.resized, now)
    return min(reservation.reserved_before + since_change, MAX_SECONDS)


def used_time(cluster: Cluster, reservation: Reservation, now: float) -> float:
    jobs = cluster.in_reservation.get(reservation.info.reservation_id, {}).values()
    running = sum(_held(reservation, job, now) for job in jobs)
    return min(max(0.0, reservation.used + running), MAX_SECONDS)


def settle(cluster: Cluster, job: Job) -> None:
    """Move the job's attempts that are over into its reservation's total."""
    key = job.report.reservation_id if job.report else None
    if key and (reservation := cluster.reservations.get(key)):
        over = _held(reservation, job, None)
        # Its id may have been another reservation's, or the job may have been in another.
        before = job.reserved if job.reserved_in == (key, reservation.first_seen) else 0.0
        if over != before:
            reservation.used += over - before
            job.reserved, job.reserved_in = over, (key, reservation.first_seen)
            cluster.changes.reservations.add(key)


def _held(reservation: Reservation, job: Job, now: float | None) -> float:
    """By the attempt that lasts or, with no time, by those that are over."""
    total = 0.0
    for index, attempt in enumerate(job.attempts):
        times = span(job, index)
        if times and (times[1] is None) == (now is not None):
            stop = times[1] or now or 0
            own = rates(attempt, stretches(attempt, *times, stop), stop)
            until = min(stop, reservation.info.reserved_end_time or stop)
            known = [each for each in own if each.slots is not None]
            total += charged(known, "slots", until, counted_since(reservation)) or 0
    return total
