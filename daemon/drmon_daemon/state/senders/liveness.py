"""Tracks which agents are still reporting. Silence marks data as stale, but ends no job."""

from collections.abc import Iterable

from drmon_daemon.state.bounds import MAX_INSTANT
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Host, SchedulerAgent
from drmon_daemon.state.senders.gaps import note_agent_start, note_whole_poll
from drmon_schemas.delivery import Status

#: A sender is silent after this many of its intervals, plus the margin.
MISSED_INTERVALS = 3
MARGIN = 5.0
#: A smaller difference between a message's time and its arrival counts as network delay.
CLOCK_TOLERANCE = 5.0
#: A change of load alone republishes a machine's topic at most once in `LOAD_REFRESH` seconds, and
#: only if it is at least `LOAD_CHANGE` times the old load (or times 1, if that is more).
LOAD_REFRESH, LOAD_CHANGE = 60.0, 0.1
#: The longest that an agent waits between two tries to reach the broker.
RECONNECTION_TIME = 30.0
#: An outbox with fewer records than this has delivered the records of its earlier polls.
_CAUGHT_UP = 100


def hear_host(cluster: Cluster, host: Host, interval: float, now: float) -> None:
    """Note a host's sample. `host.load` must already be the new load."""
    if host.heard is not None and host.heard // LOAD_REFRESH != now // LOAD_REFRESH:
        old, new = host.published_load, host.load
        if old is None or new is None or abs(new - old) >= LOAD_CHANGE * max(1.0, old):
            host.published_load = new
            cluster.outdated_machines.add(host.name)
    host.heard, host.interval = now, interval
    cluster.unsure_until.pop(host.name, None)
    set_silent(cluster, host, False)


def hear_goodbye(cluster: Cluster, host: Host) -> None:
    if cluster.unsure_until.pop(host.name, None):
        cluster.outdated_machines.add(host.name)
    set_silent(cluster, host, True)


def set_silent(cluster: Cluster, host: Host, silent: bool) -> None:
    if host.silent != silent:
        host.silent, host.silent_since = silent, None
        if silent:
            host.load = None
            # The host counts as unwatched until its agent returns and shows that it kept running.
            note_agent_start(cluster, host.name, MAX_INSTANT)
        cluster.host_changed(host.name)


def excuse_silence(cluster: Cluster, hosts: Iterable[Host], since: float) -> None:
    """Note that the daemon could not hear these hosts until `since`, so they may yet reconnect."""
    for host in hosts:
        if has_had_agent(host):
            patience = RECONNECTION_TIME + silence_limit(host.interval)
            cluster.unsure_until[host.name] = since + patience
            cluster.outdated_machines.add(host.name)


def has_had_agent(host: Host) -> bool:
    return host.facts is not None or host.heard is not None


def is_powered_down(host: Host) -> bool:
    return host.listed is not None and host.listed.powered_down


def has_agent(cluster: Cluster, host: Host) -> bool | None:
    """Whether the host's agent is reporting; None while the daemon cannot tell."""
    return not host.silent or (None if host.name in cluster.unsure_until else False)


def hear_scheduler(cluster: Cluster, scheduler: SchedulerAgent, status: Status, now: float) -> None:
    """Apply the status that a scheduler agent sends after every poll."""
    if scheduler.covered and polls_have_stopped(scheduler, now):
        cluster.last_poll_before_gap.setdefault(scheduler.name, scheduler.covered)
    elif scheduler.listed and (status.backlog or 0) < _CAUGHT_UP:
        cluster.last_poll_before_gap.pop(scheduler.name, None)
    scheduler.heard, scheduler.backlog = now, status.backlog
    scheduler.system = status.scheduler or scheduler.system
    scheduler.interval = status.interval or scheduler.interval
    scheduler.poll_duration, scheduler.poll_error = status.poll_duration, status.poll_error
    if status.poll_ok:
        scheduler.last_success = now
        scheduler.directives = status.directives or scheduler.directives
        scheduler.wording = status.wording or scheduler.wording
        if scheduler.private != status.private:
            scheduler.private = status.private
            cluster.changes.schedulers.add(scheduler.name)
        if not status.restricted:
            note_whole_poll(cluster, scheduler, now)
        if scheduler.restricted != status.restricted:
            scheduler.restricted = status.restricted
            _scheduler_changed(cluster, scheduler)
            if status.restricted:
                notice = f"{scheduler.name} has a restricted view: {status.restricted}"
                cluster.changes.notices.append(notice)
    set_stale(cluster, scheduler, not status.poll_ok)


def polls_have_stopped(scheduler: SchedulerAgent, now: float) -> bool:
    """Whether the agent's good, unrestricted polls have stopped coming."""
    return scheduler.stale or scheduler.restricted is not None or _poll_is_overdue(scheduler, now)


def set_stale(cluster: Cluster, scheduler: SchedulerAgent, stale: bool) -> None:
    if scheduler.stale != stale:
        scheduler.stale = stale
        _scheduler_changed(cluster, scheduler)


def _scheduler_changed(cluster: Cluster, scheduler: SchedulerAgent) -> None:
    cluster.changes.schedulers.add(scheduler.name)
    cluster.outdated_machines.update(h.name for h in cluster.hosts.values() if h.listed)
    cluster.outdated_reservations.update(cluster.reservations)


class SilenceCheck:
    """Marks agents silent. It skips the pass over all hosts until one of them can be overdue."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._checked = self._due = 0.0

    def run(self, now: float, last_message: float) -> None:
        """`last_message` is when the daemon last heard from any agent."""
        if not self._checked <= now < self._due:
            self._checked, self._due = now, self._check_hosts(now, last_message)
        for scheduler in self._cluster.schedulers.values():
            if not scheduler.stale and _poll_is_overdue(scheduler, now):
                set_stale(self._cluster, scheduler, True)

    def _check_hosts(self, now: float, last_message: float) -> float:
        """Return the earliest time at which another host can be overdue."""
        # A host that is first heard after this pass has at least the margin.
        cluster, due = self._cluster, now + MARGIN
        for host in cluster.hosts.values():
            if host.silent:
                continue
            if _overdue(host.heard, host.interval, now):
                set_silent(cluster, host, True)
                # If all agents are silent, the broker may be hanging with its connections open.
                alone = last_message > (host.heard or 0.0) + host.interval + MARGIN
                if not (alone or host.name in cluster.unsure_until):
                    excuse_silence(cluster, [host], now)
            elif (last := (host.heard or 0.0) + silence_limit(host.interval)) < due:
                due = last
        for name in [name for name, until in cluster.unsure_until.items() if until <= now]:
            del cluster.unsure_until[name]
            cluster.outdated_machines.add(name)
        return due


def silence_limit(interval: float) -> float:
    return MISSED_INTERVALS * interval + MARGIN


def _poll_is_overdue(scheduler: SchedulerAgent, now: float) -> bool:
    return _overdue(scheduler.heard, scheduler.interval + (scheduler.poll_duration or 0), now)


def _overdue(heard: float | None, interval: float, now: float) -> bool:
    # After the daemon's clock steps back, the last message seems to lie ahead.
    return heard is None or abs(now - heard) > silence_limit(interval)
