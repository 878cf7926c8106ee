"""The part of a poll that asks what the cell's hosts and queues offer."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse import qconf, qhost
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.readers.slot_configuration import (
    INTERVAL,
    Configuration,
    ConfigurationReader,
)
from drmon_agents.systems.gridengine.slots.calculator import Figure, Figures
from drmon_agents.systems.gridengine.slots.queues import cluster_queues
from drmon_schemas.resources import MachineInfo, QueueInfo


class Offer(NamedTuple):
    machines: dict[str, MachineInfo]
    queues: dict[str, QueueInfo]
    #: The one-minute load, by machine.
    loads: dict[str, float]


class Hosts:
    def __init__(self, client: Client, cell: Cell, interval: float = INTERVAL) -> None:
        """`interval` is how often the configuration is read, in seconds."""
        self._client = client
        self._cell = cell
        self._reader = ConfigurationReader(client, interval)
        self._figures = Figures(Configuration())

    async def poll(self, instances: Mapping[str, QueueInstance]) -> Offer:
        """One qhost and at most six qconf, however many hosts and queues there are."""
        configuration = await self._reader.current()
        if configuration != self._figures.configuration:
            self._figures = await asyncio.to_thread(self._prepare, configuration)
        resources = ",".join(dict.fromkeys([*qhost.RESOURCES, *self._figures.variables]))
        command = ("qhost", "-xml", "-q", "-F", resources)
        listing = await self._client.parse(qhost.parse_listing, *command)
        figures = await asyncio.to_thread(self._work_out, listing)
        hidden = [
            host.machine.name
            for host, figure in zip(listing.hosts, figures, strict=True)
            if figure.slots is None and host.slots_at_least is not None
        ]
        own_slots = await self._reader.host_slots(hidden)
        return await asyncio.to_thread(self._offer, listing, figures, own_slots, instances)

    def _prepare(self, configuration: Configuration) -> Figures:
        bootstrap: dict[str, str] = {}
        with contextlib.suppress(OSError):
            text = (self._cell.common / "bootstrap").read_text(errors="replace")
            bootstrap = dict(qconf.lines(text.lower()))
        domain = bootstrap.get("default_domain", "none")
        return Figures(
            configuration,
            ignore_fqdn=bootstrap.get("ignore_fqdn", "true") in ("true", "1"),
            default_domain="" if domain == "none" else domain,
        )

    def _work_out(self, listing: qhost.Listing) -> list[Figure]:
        return [host.figure(self._figures, listing.global_slots) for host in listing.hosts]

    def _offer(
        self,
        listing: qhost.Listing,
        figures: list[Figure],
        own_slots: Mapping[str, int | None],
        instances: Mapping[str, QueueInstance],
    ) -> Offer:
        machines, loads = {}, {}
        for host, figure in zip(listing.hosts, figures, strict=True):
            name = host.machine.name
            if name in own_slots:
                revealed = host._replace(slots=own_slots[name], slots_at_least=None)
                figure = revealed.figure(self._figures, listing.global_slots)
            machines[name] = host.described(figure, self._figures.configuration.unread)
            if host.load is not None:
                loads[name] = host.load
        return Offer(machines, cluster_queues(instances.values()), loads)
