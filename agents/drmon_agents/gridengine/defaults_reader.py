"""Reads a cell's defaults, as seldom as will do. Only an admin host may run qconf."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from drmon_agents.gridengine import defaults, qrstat
from drmon_agents.gridengine.cell import Cell
from drmon_agents.gridengine.client import Client
from drmon_agents.gridengine.defaults import MEMORY_RESOURCES, Defaults, Requests
from drmon_agents.gridengine.qstat import QueueInstance
from drmon_agents.scheduler.protocol import PollError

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
        self._to_ask: set[str] = set()
        #: What qstat has shown as consumable in each queue instance.
        self._shown: dict[str, frozenset[str]] = {}
        self.duration_offset = qrstat.DEFAULT_DURATION_OFFSET
        self.flush_time: float | None = None

    def before_first_poll(self) -> Defaults:
        """What takes no command."""
        return self._complete({})

    async def poll(self, instances: Mapping[str, QueueInstance]) -> Defaults:
        """It never fails: what was last read stands."""
        starts = (row.dispatch_time or 0 for each in instances.values() for row in each.rows)
        latest, before = max(starts, default=0), self._latest_start
        self._latest_start = max(latest, before)
        if (now := self._clock()) >= self._due:
            self._due = now + INTERVAL
            await self._read_settings(with_queues=True)
            await self._read_flush_time()
        # An attempt keeps its first plan, so that must not rest on a default that has just gone.
        elif latest > before and self._answered:
            await self._read_settings(with_queues=False)
        if self._current.consumables:
            await self._read_hosts({instance.host for instance in instances.values()}, now)
        return await asyncio.to_thread(self._complete, instances)

    async def _read_settings(self, *, with_queues: bool) -> None:
        self._answered = False
        try:
            scheduling = await self._client.ask(str, "qconf", "-ssconf")
            self.duration_offset = qrstat.parse_duration_offset(scheduling)
            consumables, self._shortcuts = await self._client.ask(
                defaults.parse_complex, "qconf", "-sc"
            )
            if consumables and (with_queues or consumables != self._current.consumables):
                queues = await self._client.ask(str, "qconf", "-sq", "*")
                self._queues = defaults.parse_capacities(queues, "qname")
        except PollError:
            return
        old, self._answered = self._current, True
        new = replace(
            old, duration=defaults.parse_default_duration(scheduling), consumables=consumables
        )
        if new != old:
            self._current, self._hosts_due = replace(new, since=time.time()), -math.inf

    async def _read_flush_time(self) -> None:
        if self._answered:
            with contextlib.suppress(PollError):
                parse = defaults.parse_flush_time
                self.flush_time = await self._client.ask(parse, "qconf", "-sconf")

    async def _read_hosts(self, hosts: set[str], now: float) -> None:
        hosts = hosts | {"global"}
        if now >= self._hosts_due:
            self._hosts_due, self._to_ask = now + HOST_INTERVAL, hosts
            self._hosts = {host: own for host, own in self._hosts.items() if host in hosts}
        if asked := sorted(self._to_ask & hosts)[:HOSTS_PER_POLL]:
            self._to_ask = self._to_ask - set(asked)
            try:
                text = await self._client.ask(str, "qconf", *(w for h in asked for w in ("-se", h)))
            except PollError:
                return
            self._hosts |= defaults.parse_capacities(text, "hostname")

    def _complete(self, instances: Mapping[str, QueueInstance]) -> Defaults:
        # qstat shows only the lowest of a resource's values, so a load or a limit can hide a
        # consumable for a while.
        self._shown = {
            key: (self._shown.get(key, _NONE) & each.resources.keys())
            | {name for name, kind in each.resources.items() if kind.endswith("c")}
            for key, each in instances.items()
        }
        capacities = {key: self._capacities(key, each) for key, each in instances.items()}
        new = replace(self._current, requests=self._requests(), capacities=capacities)
        # What is worked out from them is kept for as long as they are the same object.
        if new != self._current:
            self._current = new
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
