"""Works out the slots that the cell's hosts and queues offer, from qhost and qconf."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from drmon_agents.files import text_of
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse import qconf, qhost
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.parse.quota_rules import parse_rules
from drmon_agents.systems.gridengine.slots.calculator import Configuration, SlotCalculator
from drmon_agents.systems.gridengine.slots.resources import cluster_queues, host_slots, machine_info
from drmon_agents.systems.gridengine.slots.subordination import parse_subordinates
from drmon_schemas.resources import MachineInfo, QueueInfo

#: How often the configuration is read, in seconds.
INTERVAL = 15.0
#: For how many intervals the last configuration is still used while qconf fails.
GRACE = 4

_NOT_ADMIN = "the scheduler agent does not run on an admin host"
# qconf exits 1 when a list is empty.
_EMPTY = re.compile(r"no resource quota set found|no [\w ]+ defined|no cluster queue .*", re.I)


class Resources(NamedTuple):
    machines: dict[str, MachineInfo]
    queues: dict[str, QueueInfo]
    #: The one-minute load, by machine.
    loads: dict[str, float]


class HostsReader:
    def __init__(self, client: Client, cell: Cell, interval: float = INTERVAL) -> None:
        self._client = client
        self._cell = cell
        self._reader = ConfigurationReader(client, interval)
        self._calculator = SlotCalculator(Configuration())

    async def poll(self, instances: Mapping[str, QueueInstance]) -> Resources:
        """Runs one qhost and at most six qconf, however many hosts and queues there are."""
        configuration = await self._reader.current()
        if configuration != self._calculator.configuration:
            bootstrap = await asyncio.to_thread(text_of, self._cell.common / "bootstrap")
            self._calculator = await asyncio.to_thread(SlotCalculator, configuration, bootstrap)
        resources = ",".join(dict.fromkeys([*qhost.RESOURCES, *self._calculator.variables]))
        command = ("qhost", "-xml", "-q", "-F", resources)
        listing = await self._client.parse(qhost.parse_listing, *command)
        revealed = await self._reader.host_slots(await asyncio.to_thread(self._hidden, listing))
        machines = await asyncio.to_thread(self._machines, listing, revealed)
        loads = {host.machine.name: host.load for host in listing.hosts if host.load is not None}
        queues = await asyncio.to_thread(cluster_queues, instances.values())
        return Resources(machines, queues, loads)

    def _hidden(self, listing: qhost.Listing) -> list[str]:
        """Where the global host's free slots hide a host's own value, only qconf can show it."""
        return [
            host.machine.name
            for host in listing.hosts
            if host.slots_at_least is not None
            and host_slots(host, self._calculator, listing.global_slots).slots is None
        ]

    def _machines(
        self, listing: qhost.Listing, revealed: Mapping[str, int | None]
    ) -> dict[str, MachineInfo]:
        machines = {}
        for host in listing.hosts:
            name = host.machine.name
            if name in revealed:
                host = host._replace(slots=revealed[name], slots_at_least=None)
            found = host_slots(host, self._calculator, listing.global_slots)
            machines[name] = machine_info(host, found, self._calculator.configuration.why_unread)
        return machines


class _DeniedError(PollError):
    pass


class ConfigurationReader:
    """Reads what only an admin host may see: quotas, subordination and hosts' own slots."""

    def __init__(
        self, client: Client, interval: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client, self._interval, self._clock = client, interval, clock
        self._current = Configuration()
        self._due = self._expiry = float("-inf")
        #: By host: when its own `slots` value was read, and the value.
        self._host_slots: dict[str, tuple[float, int | None]] = {}

    async def current(self) -> Configuration:
        """Runs at most five commands, and none until the interval has passed."""
        now = self._clock()
        if now < self._due:
            return self._current
        try:
            self._current = await self._read()
            self._expiry = now + GRACE * self._interval
        except PollError as error:
            if now < self._expiry and not isinstance(error, _DeniedError):
                return self._current
            self._current, self._expiry = Configuration(why_unread=str(error)), now
        self._due = now + self._interval
        return self._current

    async def host_slots(self, hosts: Collection[str]) -> dict[str, int | None]:
        """Each host's own `slots` value, or None if it has none. Runs at most one command.

        A host that has not been read yet is left out.
        """
        now, never = self._clock(), (float("-inf"), None)
        known = {} if self._current.why_unread else self._host_slots
        known = self._host_slots = {host: known[host] for host in hosts if host in known}
        ages = {host: now - known.get(host, never)[0] for host in hosts}
        due = sorted((h for h in hosts if ages[h] >= self._interval), key=lambda h: -ages[h])
        if (asked := due[: qconf.HOSTS_PER_POLL]) and not self._current.why_unread:
            try:
                text = await self._qconf(*qconf.repeated("-se", asked))
            except PollError:
                for host in due:
                    if ages[host] >= GRACE * self._interval:
                        known.pop(host, None)
            else:
                for host, values in qconf.attribute(text, "hostname", "complex_values").items():
                    slots = re.search(r"(?:^|[,\s])slots=(\d+)", values)
                    known[host] = (now, int(slots[1]) if slots else None)
        return {host: slots for host, (_, slots) in known.items()}

    async def _read(self) -> Configuration:
        rules = parse_rules(await self._qconf("-srqs"))
        lists = qconf.attribute(await self._qconf("-sq", "*"), "qname", "subordinate_list")
        lists = {queue: value for queue, value in lists.items() if value.upper() != "NONE"}
        hosts = [entry for rule in rules for entry in rule.hosts.entries]
        for default, overrides in map(qconf.overridden, lists.values()):
            hosts += overrides
            for value in (default, *overrides.values()):
                # Raises for an unknown form, which makes the whole configuration unread.
                parse_subordinates(value)
        acls = {entry[1:] for rule in rules for entry in rule.users.entries if entry[0] == "@"}
        members = await self._members(any(entry[0] == "@" for entry in hosts), acls)
        by_project = any(rule.projects.entries for rule in rules)
        return Configuration(
            rules=rules,
            subordinate_lists=lists,
            host_groups=_lists(members, "group_name", "hostlist"),
            access_lists=_lists(members, "name", "entries"),
            projects=tuple((await self._qconf("-sprjl")).split()) if by_project else (),
        )

    async def _members(self, groups: bool, acls: Collection[str]) -> str:
        """qconf's output for the host groups and for the access lists that match `acls`."""
        if not groups and not acls:
            return ""
        # A rule may name a list that does not exist, and qconf fails if it is asked for one.
        names = (await self._qconf(*["-sul"] * bool(acls), *["-shgrpl"] * groups)).split()
        # Every group is read, because any may be nested in a group that a rule names.
        args = qconf.repeated("-shgrp", [name for name in names if name[0] == "@"])
        wanted = [n for n in names if n[0] != "@" and any(fnmatchcase(n, acl) for acl in acls)]
        args += ["-su", ",".join(wanted)] if wanted else []
        return await self._qconf(*args) if args else ""

    async def _qconf(self, *args: str) -> str:
        output = await self._client.run("qconf", *args)
        if "not an admin host" in output.stderr or "no admin host" in output.stderr:
            raise _DeniedError(_NOT_ADMIN)
        complaints = output.stderr.strip().splitlines()
        if output.status == 1 and complaints and all(map(_EMPTY.fullmatch, complaints)):
            return output.stdout
        return output.checked()


def _lists(text: str, name_key: str, key: str) -> dict[str, list[str]]:
    return {name: qconf.items(v) for name, v in qconf.attribute(text, name_key, key).items()}
