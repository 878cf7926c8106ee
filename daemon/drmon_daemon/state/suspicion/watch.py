"""Judges the hosts that have streaks, as records come and as time passes."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.failure_model import Flag, Streak
from drmon_daemon.state.suspicion import flags
from drmon_daemon.state.suspicion.flags import TRIAL
from drmon_daemon.state.suspicion.verdict import excuse, is_refuted, verdict

#: Seconds between two passes over all streaks.
INTERVAL = 5.0


class HostWatch:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._passed = 0.0

    def judge_due(self, now: float) -> None:
        """Call it after a whole batch, whose other records may explain a failure."""
        known = self._cluster.failures
        for host in sorted(known.due & known.streaks.keys()):
            self._judge(known.streaks[host], now)
        known.due.clear()

    def tick(self, now: float) -> None:
        if abs(now - self._passed) >= INTERVAL:
            self._passed = now
            for streak in list(self._cluster.failures.streaks.values()):
                self._judge(streak, now)

    def _judge(self, streak: Streak, now: float) -> None:
        cluster = self._cluster
        flag = cluster.failures.flag_on(streak.host)
        if self._is_over(streak, flag, now):
            flags.end_streak(cluster, streak.host, now)
            return
        fresh = now - streak.reported <= TRIAL
        if flag and now - flag.raised > TRIAL:
            return
        if fresh:
            excuse(cluster, streak)
        if flag:
            if is_refuted(cluster, streak, flag, now):
                flags.withdraw(cluster, streak, flag)
            return
        # An array's other tasks may succeed long after the failures.
        is_open = fresh or any(failure.array for failure in streak.failures)
        if is_open and (new := verdict(cluster, streak, now)):
            flags.raise_flag(cluster, streak, new)

    def _is_over(self, streak: Streak, flag: Flag | None, now: float) -> bool:
        """A flag stays while its host is drained or down, and clears when the host returns."""
        cluster = self._cluster
        if (host := cluster.hosts.get(streak.host)) is None:
            return True
        if flag and host.listed and host.listed.available is False:
            if not streak.closed:
                streak.closed = True
                cluster.changes.streaks.add(streak.host)
            return False
        latest = flag.latest if flag else streak.failures[-1].finish
        return streak.closed or now - latest >= cluster.site.thresholds.bad_host_window
