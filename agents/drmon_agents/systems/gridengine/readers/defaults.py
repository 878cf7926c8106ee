"""Reads a cell's defaults, as seldom as will do. Only an admin host may run qconf."""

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
from drmon_agents.systems.gridengine.parse import defaults, qrstat
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults, Requests
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance

#: How often the defaults are read while no job starts, and a host's capacities, in seconds.
INTERVAL = 60.0
HOST_INTERVAL = 600.0
#: How many hosts one poll asks about. Each is a request of its own to the qmaster.
HOSTS_PER_POLL = 200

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
        self._answered = False
        self._shortcuts: Mapping[str, str] = _SHORTCUTS
        #: What qconf says that each host and each cluster queue has a capacity for.
        self._hosts: dict[str, frozenset[str]] = {}
        self._queues: dict[str, frozenset[str]] = {}
        self._host_memory: dict[str, dict[str, float]] = {}
        self._unrequestable = _NONE
        self._asked: set[str] = set()
        #: What qstat has shown as consumable in each queue instance.
        self._shown: dict[str, frozenset[str]] = {}
        self.duration_offset = qrstat.DEFAULT_DURATION_OFFSET
        self.flush_time: float | None = None
        self._reserved_usage = False
        self._cpu_scaling: dict[str, float] = {}

    def before_first_poll(self) -> Defaults:
        """What takes no command."""
        return self._complete({})

    async def poll(
        self, instances: Mapping[str, QueueInstance], unwatched: Collection[str] = ()
    ) -> Defaults:
        """It never fails: what was last read stands. `unwatched` hosts need `cpu_scaling`."""
        starts = (row.dispatch_time or 0 for each in instances.values() for row in each.rows)
        latest, before = max(starts, default=0), self._latest_start
        self._latest_start = max(latest, before)
        if (now := self._clock()) >= self._due:
            self._due = now + INTERVAL
            await self._read_settings(with_queues=True)
            await self._read_configuration()
        # An attempt keeps its first plan, so that must not rest on a default that has just gone.
        elif latest > before and self._answered:
            await self._read_settings(with_queues=False)
        busy = {each.host for each in instances.values() if each.rows and each.host in unwatched}
        if self._current.consumables:
            await self._read_hosts({instance.host for instance in instances.values()}, now)
        elif busy and self._answered:
            await self._read_hosts(busy, now)
        return await asyncio.to_thread(self._complete, instances)

    def cpu_scaling(self, host: str) -> float:
        """What `qstat -j` multiplies the CPU time on a host by. 0 if it shows something else."""
        return 0.0 if self._reserved_usage else self._cpu_scaling.get(host, 1.0)

    async def _read_settings(self, *, with_queues: bool) -> None:
        self._answered = False
        try:
            scheduling = await self._client.ask("qconf", "-ssconf")
            self.duration_offset = qrstat.parse_duration_offset(scheduling)
            complexes = await self._client.ask("qconf", "-sc")
            consumables, self._shortcuts = defaults.parse_complex(complexes)
            self._unrequestable = defaults.parse_unrequestable(complexes)
            if consumables and (with_queues or consumables != self._current.consumables):
                queues = await self._client.ask("qconf", "-sq", "*")
                self._queues = defaults.parse_capacities(queues, "qname")
        except PollError:
            return
        old, self._answered = self._current, True
        new = replace(
            old, duration=defaults.parse_default_duration(scheduling), consumables=consumables
        )
        if new != old:
            self._current, self._hosts_due = replace(new, since=time.time()), -math.inf

    async def _read_configuration(self) -> None:
        if self._answered:
            with contextlib.suppress(PollError):
                text = await self._client.ask("qconf", "-sconf")
                self.flush_time = defaults.parse_flush_time(text)
                self._reserved_usage = defaults.shows_reserved_usage(text)

    async def _read_hosts(self, hosts: set[str], now: float) -> None:
        hosts = hosts | {"global"}
        if now >= self._hosts_due:
            self._hosts_due, self._asked = now + HOST_INTERVAL, set()
            self._hosts = {host: own for host, own in self._hosts.items() if host in hosts}
        if asked := sorted(hosts - self._asked)[:HOSTS_PER_POLL]:
            self._asked.update(asked)
            try:
                text = await self._client.ask("qconf", *(w for h in asked for w in ("-se", h)))
            except PollError:
                return
            self._hosts |= defaults.parse_capacities(text, "hostname")
            self._host_memory |= defaults.parse_host_memory(text)
            self._cpu_scaling |= defaults.parse_cpu_scaling(text)

    def _complete(self, instances: Mapping[str, QueueInstance]) -> Defaults:
        # qstat shows only the lowest of a resource's values, so a load or a limit can hide a
        # consumable for a while.
        self._shown = {
            key: (self._shown.get(key, _NONE) & each.resources.keys())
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
        consumables, shown = self._current.consumables, self._shown[key]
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

    def _requests(self) -> Requests | None:
        old = self._current.requests
        try:
            with self._path.open(errors="replace") as file:
                amounts = defaults.parse_requests(file.read(), self._shortcuts)
                since = os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            amounts, since = {}, time.time() if old else 0.0
        except (OSError, ValueError):
            return None
        return old if old and old.amounts == amounts else Requests(amounts, since)
