"""Who is still reporting, by the daemon's clock. Silence marks data stale and ends nothing."""

from collections.abc import Iterable

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.coverage import note_silence, note_whole_poll
from drmon_daemon.state.model import Feed, Host
from drmon_schemas.delivery import Status

#: A sender is silent after this many of its intervals, plus the margin.
MISSED_INTERVALS = 3
MARGIN = 5.0
#: A smaller difference between a message's time and its arrival is taken for delay.
CLOCK_TOLERANCE = 5.0
#: A change of load alone republishes a machine's topic at most this often, and only if it is by
#: this part of the load, or of 1.
LOAD_REFRESH, LOAD_CHANGE = 60.0, 0.1
#: The longest that an agent waits between two tries to reach the broker.
RECONNECTION_TIME = 30.0
#: An outbox that holds fewer records than this has delivered those of earlier polls.
_CAUGHT_UP = 100


def hear_host(cluster: Cluster, host: Host, interval: float, now: float) -> None:
    """Call it once `host.load` is the new one."""
    if host.heard is not None and host.heard // LOAD_REFRESH != now // LOAD_REFRESH:
        old, new = host.load_told, host.load
        if old is None or new is None or abs(new - old) >= LOAD_CHANGE * max(1.0, old):
            host.load_told = new
            cluster.outdated_machines.add(host.name)
    host.heard, host.interval = now, interval
    cluster.doubted.pop(host.name, None)
    set_silent(cluster, host, False)


def hear_goodbye(cluster: Cluster, host: Host) -> None:
    if cluster.doubted.pop(host.name, None):
        cluster.outdated_machines.add(host.name)
    set_silent(cluster, host, True)


def set_silent(cluster: Cluster, host: Host, silent: bool) -> None:
    if host.silent != silent:
        host.silent, host.silent_since = silent, None
        if silent:
            host.load = None
            note_silence(cluster, host.name)
        cluster.host_changed(host.name)


def doubt(cluster: Cluster, hosts: Iterable[Host], since: float) -> None:
    """The daemon could not hear these hosts until then, so their silence tells nothing yet."""
    for host in hosts:
        if has_had_agent(host):
            cluster.doubted[host.name] = since + RECONNECTION_TIME + patience(host.interval)
            cluster.outdated_machines.add(host.name)


def has_had_agent(host: Host) -> bool:
    return host.facts is not None or host.heard is not None


def is_powered_down(host: Host) -> bool:
    return host.listed is not None and host.listed.powered_down


def has_agent(cluster: Cluster, host: Host) -> bool | None:
    """Null while the daemon cannot tell."""
    return not host.silent or (None if host.name in cluster.doubted else False)


def hear_feed(cluster: Cluster, feed: Feed, status: Status, now: float) -> None:
    """A scheduler agent sends its status after every poll."""
    if feed.covered and is_broken_off(feed, now):
        cluster.lapsed.setdefault(feed.name, feed.covered)
    elif feed.listed and (status.backlog or 0) < _CAUGHT_UP:
        cluster.lapsed.pop(feed.name, None)
    feed.heard, feed.backlog = now, status.backlog
    feed.system = status.scheduler or feed.system
    feed.interval = status.interval or feed.interval
    feed.poll_duration, feed.poll_error = status.poll_duration, status.poll_error
    if status.poll_ok:
        feed.last_success, feed.directives = now, status.directives or feed.directives
        if feed.private != status.private:
            feed.private = status.private
            cluster.changes.feeds.add(feed.name)
        if not status.restricted:
            note_whole_poll(cluster, feed, now)
        if feed.restricted != status.restricted:
            feed.restricted = status.restricted
            _feed_changed(cluster, feed)
            if status.restricted:
                notice = f"{feed.name} has a restricted view: {status.restricted}"
                cluster.changes.notices.append(notice)
    set_stale(cluster, feed, not status.poll_ok)


def is_broken_off(feed: Feed, now: float) -> bool:
    """Its whole polls have stopped coming."""
    return feed.stale or feed.restricted is not None or _feed_is_overdue(feed, now)


def set_stale(cluster: Cluster, feed: Feed, stale: bool) -> None:
    if feed.stale != stale:
        feed.stale = stale
        _feed_changed(cluster, feed)


def _feed_changed(cluster: Cluster, feed: Feed) -> None:
    cluster.changes.feeds.add(feed.name)
    cluster.outdated_machines.update(h.name for h in cluster.hosts.values() if h.listed)
    cluster.outdated_reservations.update(cluster.reservations)


def check_silence(cluster: Cluster, now: float, last_message: float) -> None:
    """`last_message` is when the daemon last heard any agent."""
    checked, due = cluster.silence_check
    if not checked <= now < due:
        # A host that is heard from now on has at least the margin.
        due = now + MARGIN
        for host in cluster.hosts.values():
            if not host.silent:
                last = (host.heard or 0.0) + patience(host.interval)
                if _overdue(host.heard, host.interval, now):
                    set_silent(cluster, host, True)
                    # If all have fallen silent, the broker may hang with its connections open.
                    alone = last_message > (host.heard or 0.0) + host.interval + MARGIN
                    if not (alone or host.name in cluster.doubted):
                        doubt(cluster, [host], now)
                elif last < due:
                    due = last
        for name in [name for name, until in cluster.doubted.items() if until <= now]:
            del cluster.doubted[name]
            cluster.outdated_machines.add(name)
        cluster.silence_check = now, due
    for feed in cluster.feeds.values():
        if not feed.stale and _feed_is_overdue(feed, now):
            set_stale(cluster, feed, True)


def patience(interval: float) -> float:
    return MISSED_INTERVALS * interval + MARGIN


def _feed_is_overdue(feed: Feed, now: float) -> bool:
    return _overdue(feed.heard, feed.interval + (feed.poll_duration or 0), now)


def _overdue(heard: float | None, interval: float, now: float) -> bool:
    # After the daemon's clock steps back, the last message seems to lie ahead.
    return heard is None or abs(now - heard) > patience(interval)
