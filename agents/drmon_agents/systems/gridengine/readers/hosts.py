"""Runs qhost, and works out the slots that the cell's hosts and queues offer."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from drmon_agents.files import text_of
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse import qconf, qhost
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.readers.slot_configuration import INTERVAL, ConfigurationReader
from drmon_agents.systems.gridengine.slots.calculator import (
    Configuration,
    HostSlots,
    SlotCalculator,
)
from drmon_agents.systems.gridengine.slots.resources import cluster_queues, host_slots, machine_info
from drmon_schemas.resources import MachineInfo, QueueInfo


class Resources(NamedTuple):
    machines: dict[str, MachineInfo]
    queues: dict[str, QueueInfo]
    #: The one-minute load, by machine.
    loads: dict[str, float]


class HostsReader:
    def __init__(self, client: Client, cell: Cell, interval: float = INTERVAL) -> None:
        """`interval` is how often the configuration is read, in seconds."""
        self._client = client
        self._cell = cell
        self._reader = ConfigurationReader(client, interval)
        self._calculator = SlotCalculator(Configuration())

    async def poll(self, instances: Mapping[str, QueueInstance]) -> Resources:
        """Runs one qhost and at most six qconf, however many hosts and queues there are."""
        configuration = await self._reader.current()
        if configuration != self._calculator.configuration:
            self._calculator = await asyncio.to_thread(self._new_calculator, configuration)
        resources = ",".join(dict.fromkeys([*qhost.RESOURCES, *self._calculator.variables]))
        command = ("qhost", "-xml", "-q", "-F", resources)
        listing = await self._client.parse(qhost.parse_listing, *command)
        slots = await asyncio.to_thread(self._calculate, listing)
        # Where the global host's free slots hide a host's own value, only qconf can show it.
        hidden = [
            host.machine.name
            for host, found in zip(listing.hosts, slots, strict=True)
            if found.slots is None and host.slots_at_least is not None
        ]
        revealed = await self._reader.host_slots(hidden)
        return await asyncio.to_thread(self._resources, listing, slots, revealed, instances)

    def _new_calculator(self, configuration: Configuration) -> SlotCalculator:
        bootstrap = qconf.settings(text_of(self._cell.common / "bootstrap").lower())
        domain = bootstrap.get("default_domain", "none")
        return SlotCalculator(
            configuration,
            ignore_fqdn=bootstrap.get("ignore_fqdn", "true") in ("true", "1"),
            default_domain="" if domain == "none" else domain,
        )

    def _calculate(self, listing: qhost.Listing) -> list[HostSlots]:
        return [host_slots(host, self._calculator, listing.global_slots) for host in listing.hosts]

    def _resources(
        self,
        listing: qhost.Listing,
        slots: list[HostSlots],
        revealed: Mapping[str, int | None],
        instances: Mapping[str, QueueInstance],
    ) -> Resources:
        machines, loads = {}, {}
        for host, found in zip(listing.hosts, slots, strict=True):
            name = host.machine.name
            if name in revealed:
                host = host._replace(slots=revealed[name], slots_at_least=None)
                found = host_slots(host, self._calculator, listing.global_slots)
            machines[name] = machine_info(host, found, self._calculator.configuration.why_unread)
            if host.load is not None:
                loads[name] = host.load
        return Resources(machines, cluster_queues(instances.values()), loads)
