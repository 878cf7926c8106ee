"""Keeps account of the cluster's slots over time, and of those that no job could or did use."""

from collections import Counter

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Capacity
from drmon_daemon.state.views.resources import is_available, slots_used

#: A saved row ends when the slots change, or after this many seconds.
LONGEST_ROW = 300.0
#: Changes end a row only once in this many seconds, apart from a burst of this many.
ROW_INTERVAL, BURST = 60.0, 30
#: The slots are counted each second, or as often as it takes to visit this many hosts a second.
HOSTS_PER_SECOND = 2000
#: After a longer stall of the daemon, the time since the last count is unknown.
LONGEST_STEP = 60.0

#: All slots, and the unused ones that are down, drained and reserved.
_Slots = tuple[int, int, int, int]


class CapacityCounter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._counted_at = 0.0
        self._slots: _Slots | None = None
        self._rows_allowed = float(BURST)

    def tick(self, now: float) -> None:
        cluster, seconds = self._cluster, now - self._counted_at
        if 0 <= seconds < max(1.0, len(cluster.hosts) / HOSTS_PER_SECOND):
            return
        before, self._slots = self._slots, _count(cluster, now)
        if before is None or not 0 < seconds <= LONGEST_STEP:
            close_row(cluster)
        else:
            row = cluster.capacity or Capacity(self._counted_at, now, 0, 0, 0, 0)
            totals = (total + slots * seconds for total, slots in zip(row[2:], before, strict=True))
            cluster.capacity = Capacity(row.start, now, *totals)
            self._rows_allowed = min(BURST, self._rows_allowed + seconds / ROW_INTERVAL)
            if cut := before != self._slots and self._rows_allowed >= 1:
                self._rows_allowed -= 1
            if cut or now - row.start >= LONGEST_ROW:
                close_row(cluster)
        self._counted_at = now


def close_row(cluster: Cluster) -> None:
    if cluster.capacity:
        cluster.changes.capacity.append(cluster.capacity)
        cluster.capacity = None


def _count(cluster: Cluster, now: float) -> _Slots | None:
    """None while a scheduler agent is silent or sees only a part, or the hosts are in doubt."""
    schedulers = cluster.schedulers
    if any(cluster.scheduler_is_stale(name) for name in schedulers):
        return None
    if cluster.unsure_until and not schedulers:
        return None
    held = _held_back(cluster, now)
    total = down = drained = reserved = 0
    for host in cluster.hosts.values():
        # A host's facts arrive before its first sample, and it is not down meanwhile.
        info = host.listed if schedulers else host.facts if host.heard else None
        if not (info and (slots := info.configured_slots or info.slots)):
            continue
        total += slots
        closed = is_available(host) is False or (host.silent and not schedulers)
        if not (closed or info.configured_slots or host.name in held):
            continue
        unused = max(0, slots - (slots_used(cluster, host) or 0))
        if closed and not info.drained:
            down += unused
        elif closed:
            drained += unused
        else:
            # Some of an open host's queues may be closed.
            drained += (shut := min(unused, max(0, slots - (info.slots or 0))))
            reserved += min(unused - shut, held[host.name])
    return (total, down, drained, reserved) if total else None


def _held_back(cluster: Cluster, now: float) -> Counter[str]:
    """By machine: the slots of begun reservations that their own jobs leave unused."""
    held: Counter[str] = Counter()
    for key, reservation in cluster.reservations.items():
        info = reservation.info
        if (info.reserved_start_time or 0) <= now <= (info.reserved_end_time or now):
            own = Counter(
                {share.machine_name: share.slots or 0 for share in info.reserved_machines}
            )
            for job in cluster.jobs.in_reservation(key):
                own.subtract({name: slots or 0 for name, slots in slots_by_machine(job).items()})
            held += +own
    return held
