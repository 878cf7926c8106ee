"""Reads a cell's defaults from qconf and sge_request. Only an admin host may run qconf."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse import defaults, qconf
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults, SiteRequests
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.parse.quantities import amount

#: How often the defaults are read while no job starts, in seconds.
INTERVAL = 60.0
#: How often each host's capacities are read, in seconds.
HOST_INTERVAL = 600.0

#: Used for sge_request until `qconf -sc` has shown the cell's own shortcuts.
_SHORTCUTS = {"mf": "mem_free", "vf": "virtual_free"}
_NONE: frozenset[str] = frozenset()


class DefaultsReader:
    def __init__(
        self, client: Client, cell: Cell, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client, self._clock = client, clock
        self._path = cell.common / "sge_request"
        self._current = Defaults()
        self._due = self._hosts_due = -math.inf
        self._latest_start = 0.0
        #: Whether the last attempt to run qconf succeeded.
        self._qconf_works = False
        self._shortcuts: Mapping[str, str] = _SHORTCUTS
        #: By host and by cluster queue: the memory resources that qconf shows a capacity for.
        self._hosts: dict[str, frozenset[str]] = {}
        self._queues: dict[str, frozenset[str]] = {}
        self._host_memory: dict[str, dict[str, float]] = {}
        self._unrequestable = _NONE
        #: The hosts that have been read in the present HOST_INTERVAL.
        self._hosts_read: set[str] = set()
        #: By queue instance: the resources that qstat has shown as consumables.
        self._consumables_seen: dict[str, frozenset[str]] = {}
        self.duration_offset = defaults.DEFAULT_DURATION_OFFSET
        self.flush_time: float | None = None
        self._reserved_usage = False
        self._cpu_scaling: dict[str, float] = {}

    def before_first_poll(self) -> Defaults:
        """The defaults that need no command, which are those of sge_request."""
        return self._update({})

    async def poll(
        self, instances: Mapping[str, QueueInstance], unwatched: Collection[str] = ()
    ) -> Defaults:
        """If qconf fails, the last values stand. `unwatched` hosts are read for `cpu_scaling`."""
        starts = (row.dispatch_time or 0 for each in instances.values() for row in each.rows)
        latest, before = max(starts, default=0), self._latest_start
        self._latest_start = max(latest, before)
        if (now := self._clock()) >= self._due:
            self._due = now + INTERVAL
            await self._read_scheduler_defaults(with_queues=True)
            await self._read_global_configuration()
        # A job has started. Its plan is fixed once, so the defaults must be up to date.
        elif latest > before and self._qconf_works:
            await self._read_scheduler_defaults(with_queues=False)
        busy = {each.host for each in instances.values() if each.rows and each.host in unwatched}
        if self._current.consumables:
            await self._read_hosts({instance.host for instance in instances.values()}, now)
        elif busy and self._qconf_works:
            await self._read_hosts(busy, now)
        return await asyncio.to_thread(self._update, instances)

    def cpu_scaling(self, host: str) -> float:
        """The factor on a host's CPU times in `qstat -j`. 0 if it shows reserved usage instead."""
        return 0.0 if self._reserved_usage else self._cpu_scaling.get(host, 1.0)

    async def _read_scheduler_defaults(self, *, with_queues: bool) -> None:
        self._qconf_works = False
        try:
            scheduling = await self._client.ask("qconf", "-ssconf")
            self.duration_offset = defaults.parse_duration_offset(scheduling)
            complexes = await self._client.ask("qconf", "-sc")
            consumables, self._shortcuts, self._unrequestable = defaults.parse_complex(complexes)
            if consumables and (with_queues or consumables != self._current.consumables):
                queues = await self._client.ask("qconf", "-sq", "*")
                self._queues = defaults.parse_capacities(queues, "qname")
        except PollError:
            return
        old, self._qconf_works = self._current, True
        duration = amount(qconf.settings(scheduling).get("default_duration", ""))
        new = replace(old, duration=duration, consumables=consumables)
        if new != old:
            self._current, self._hosts_due = replace(new, since=time.time()), -math.inf

    async def _read_global_configuration(self) -> None:
        if self._qconf_works:
            with contextlib.suppress(PollError):
                text = await self._client.ask("qconf", "-sconf")
                self.flush_time = defaults.parse_flush_time(text)
                self._reserved_usage = defaults.shows_reserved_usage(text)

    async def _read_hosts(self, hosts: set[str], now: float) -> None:
        hosts = hosts | {"global"}
        if now >= self._hosts_due:
            self._hosts_due, self._hosts_read = now + HOST_INTERVAL, set()
            self._hosts = {host: own for host, own in self._hosts.items() if host in hosts}
        if asked := sorted(hosts - self._hosts_read)[: qconf.HOSTS_PER_POLL]:
            self._hosts_read.update(asked)
            try:
                text = await self._client.ask("qconf", *qconf.repeated("-se", asked))
            except PollError:
                return
            self._hosts |= defaults.parse_capacities(text, "hostname")
            self._host_memory |= defaults.parse_host_memory(text)
            self._cpu_scaling |= defaults.parse_cpu_scaling(text)

    def _update(self, instances: Mapping[str, QueueInstance]) -> Defaults:
        # qstat shows only the lowest of a resource's values, so a load or a limit can hide a
        # consumable for a while.
        self._consumables_seen = {
            key: (self._consumables_seen.get(key, _NONE) & each.resources.keys())
            | {name for name, kind in each.resources.items() if kind.endswith("c")}
            for key, each in instances.items()
        }
        capacities = {key: self._capacities(key, each) for key, each in instances.items()}
        hosts = [self._host_memory.get(each.host, {}) for each in instances.values()]
        self._current = replace(
            self._current,
            requests=self._requests(),
            capacities=capacities,
            largest={
                name: max(own[name] for own in hosts)
                for name in self._current.consumables or ()
                if hosts and all(name in own for own in hosts)
            },
            unrequestable=self._unrequestable,
        )
        return self._current

    def _capacities(self, key: str, instance: QueueInstance) -> dict[str, bool]:
        """Whether each memory consumable has a capacity here. Left out if that is not known."""
        consumables, shown = self._current.consumables, self._consumables_seen[key]
        if consumables is None:
            return {name: True for name in MEMORY_RESOURCES if name in shown}
        found = {}
        own, cell = self._hosts.get(instance.host), self._hosts.get("global")
        listed = (own or _NONE) | (cell or _NONE)
        for name in consumables:
            if name in listed or instance.resources.get(name, "").endswith("c"):
                found[name] = True
            # A queue's capacity may be for only some of its hosts.
            elif None not in (own, cell) and name not in self._queues.get(instance.queue, _NONE):
                found[name] = False
            elif name in shown:
                found[name] = True
        return found

    def _requests(self) -> SiteRequests | None:
        old = self._current.requests
        try:
            with self._path.open(errors="replace") as file:
                amounts = defaults.parse_requests(file.read(), self._shortcuts)
                since = os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            amounts, since = {}, time.time() if old else 0.0
        except (OSError, ValueError):
            return None
        return old if old and old.amounts == amounts else SiteRequests(amounts, since)
