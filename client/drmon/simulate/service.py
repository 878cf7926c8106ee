"""Runs the simulated cluster in real time, and sends its reports to a broker."""

import asyncio
import contextlib
import functools
import gc
import logging
import time
from collections.abc import Callable

from drmon.simulate.cluster import Cluster
from drmon.simulate.connections import Connection
from drmon.simulate.hosts import Host
from drmon.simulate.settings import MARK, SimulateSettings
from drmon.simulate.totals import Totals
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access
from drmon_bus.service.lifecycle import Lifecycle
from drmon_schemas import __version__
from drmon_schemas.delivery import Receipt, Status
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.topics import Channel, Kind, Sender, Topics
from drmon_schemas.wording import Wording

log = logging.getLogger(__name__)

LOGIN = "drmon-simulate"
SCHEDULER = Sender(Kind.SCHEDULER, MARK)
TICK = 0.02
#: Seconds to wait for the broker and the daemon at the start.
CONNECT_TIMEOUT = 10.0
#: How long the daemon may go without confirming a record, at the start and at the end.
STALL_TIMEOUT = 30.0
#: The most work in one tick, so that a simulator that is behind still reads its receipts.
MAX_SAMPLES, MAX_ENDS = 200, 100
DIRECTIVES = [
    DirectiveForm(limit="wallclock_limit", text="#SIMULATED time={}"),
    DirectiveForm(limit="memory_limit", text="#SIMULATED mem={}M", unit=2**20, any_script=True),
]
WORDING = Wording(
    slot="CPU",
    task_separator=".",
    cpus_option="cpus",
    gpus_option="gpus",
    one_host="hosts=1",
    exclusive="exclusive=yes",
    rerun="rerun=yes",
    exclude="exclude={}",
    array="array={}",
)


class Simulation:
    def __init__(self, settings: SimulateSettings, life: Lifecycle) -> None:
        settings.check()
        self._settings, self._life, self._topics = settings, life, Topics(settings.cluster)
        access = Access.of(settings, LOGIN)
        self._cluster = cluster = Cluster(settings, time.time())
        self._totals = totals = cluster.totals
        self._scheduler = Connection(
            access, self._topics, {SCHEDULER: cluster.outbox}, totals, self._on_scheduler_receipt
        )
        self._connections = [self._scheduler]
        self._connection_of: dict[Host, Connection] = {}
        count, hosts = min(settings.connections, settings.hosts), cluster.hosts
        for index in range(count):
            share = hosts[index * len(hosts) // count : (index + 1) * len(hosts) // count]
            outboxes = {host.sender: host.outbox for host in share}
            # These are quiet, because the scheduler's connection logs any problem with the broker.
            connection = Connection(access, self._topics, outboxes, totals, quiet=True)
            self._connections.append(connection)
            self._connection_of |= dict.fromkeys(share, connection)
        self._next_poll = 0.0
        #: The number of the last listing's last record.
        self._listed_through = 0
        self._displaced = False
        self._daemon_was_up = True
        # A full garbage collection of this many objects would make the samples late.
        gc.freeze()

    async def run(self) -> Totals:
        async with contextlib.AsyncExitStack() as stack:
            # Open one connection first, so that an absent broker is reported once.
            await stack.enter_async_context(self._scheduler.open())
            if await self._wait_for_daemon():
                for connection in self._connections[1:]:
                    await stack.enter_async_context(connection.open())
                stack.push_async_callback(self._clear_topics)
                await self._connect()
                await self._send_first_listing()
                await self._main_loop()
                await self._finish()
        return self._cluster.count()

    async def _wait_for_daemon(self) -> bool:
        link, cluster = self._scheduler.link, self._settings.cluster
        if await self._until(self._scheduler.daemon_is_up.is_set) or self._stopping():
            return not self._stopping()
        if link.connected.is_set():
            raise FatalError(
                f"the broker has no daemon for the cluster {cluster!r}; start `drmon daemon` or "
                f"`drmon up` with --cluster {cluster} and a --state-dir of its own"
            )
        causes = "; ".join(f"{broker}: {why}" for broker, why in link.failures.items())
        raise FatalError(f"the broker cannot be reached ({causes or 'it does not answer'})")

    async def _connect(self) -> None:
        def missing() -> int:
            return sum(not connection.link.connected.is_set() for connection in self._connections)

        if not await self._until(lambda: not missing()) and not self._stopping():
            raise FatalError(f"{missing()} connections failed; try fewer --connections")

    async def _send_first_listing(self) -> None:
        began = time.monotonic()
        self._send_listing()
        log.info("listing %d jobs and resources", len(self._cluster.outbox.records))
        if not await self._drain(self._stopping) and not self._stopping():
            raise FatalError(
                f"the daemon confirmed nothing for {STALL_TIMEOUT:.0f} seconds; see its log, "
                "and check that the broker lets this login write as every agent"
            )
        self._totals.listing_seconds = time.monotonic() - began

    async def _main_loop(self) -> None:
        settings, totals, hosts = self._settings, self._totals, self._cluster.hosts
        rate, sampled, ended = len(hosts) / settings.interval, 0, 0
        totals.began, began, cpu = time.time(), time.monotonic(), time.process_time()
        log.info("the hosts report for %g seconds", settings.duration)
        if settings.duration < settings.interval:
            log.warning("--duration is shorter than --interval, so some hosts will send no sample")
        while totals.seconds < settings.duration and not self._stopping():
            await self._tick()
            totals.seconds, now = time.monotonic() - began, time.time()
            elapsed = min(totals.seconds, settings.duration)
            totals.most_late = max(totals.most_late, elapsed - (sampled + 1) / rate - TICK)
            for _ in range(min(MAX_SAMPLES, int(elapsed * rate) - sampled)):
                self._sample(hosts[sampled % len(hosts)], now, first=sampled < len(hosts))
                sampled += 1
            for _ in range(min(MAX_ENDS, int(elapsed * settings.end_rate) - ended)):
                self._cluster.end_a_job(now)
                ended += 1
            self._send_records()
            self._watch_daemon()
        totals.own_cpu_time = time.process_time() - cpu

    def _watch_daemon(self) -> None:
        up = self._scheduler.daemon_is_up.is_set()
        if up and not self._daemon_was_up:
            log.info("the daemon is back")
        elif self._daemon_was_up and not up:
            log.warning("the daemon has gone; records wait for it, and samples are lost")
        self._daemon_was_up = up

    async def _finish(self) -> None:
        connected = self._scheduler.link.connected.is_set
        daemon_is_up = self._scheduler.daemon_is_up.is_set

        def give_up() -> bool:
            # Without a connection, there is no telling whether the daemon is back.
            return self._stopping() and connected() and not daemon_is_up()

        if not (give_up() or (connected() and daemon_is_up())):
            log.info("waiting up to %.0f seconds for the last receipts", STALL_TIMEOUT)
        await self._drain(give_up)

    async def _drain(self, give_up: Callable[[], bool]) -> bool:
        """Send until every record is confirmed, for as long as the daemon makes progress."""
        cluster, last_left, deadline = self._cluster, -1, 0.0
        while not give_up():
            self._send_records()
            left = len(cluster.outbox.records) + len(cluster.with_records)
            if not left and all(connection.idle for connection in self._connections):
                return True
            if left != last_left:
                last_left, deadline = left, time.monotonic() + STALL_TIMEOUT
            elif time.monotonic() > deadline:
                break
            await self._tick()
        return False

    async def _until(self, condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + CONNECT_TIMEOUT
        while not condition() and time.monotonic() < deadline and not self._stopping():
            await self._tick()
        return condition()

    async def _tick(self) -> None:
        self._life.heartbeat()
        await asyncio.sleep(TICK)

    def _stopping(self) -> bool:
        return self._life.stopping.is_set()

    async def _clear_topics(self) -> None:
        # If another simulation has taken over the cluster, the retained topics are now its own.
        if self._displaced:
            return
        if not all(await asyncio.gather(*(each.clear_topics() for each in self._connections))):
            log.warning("the broker is away, and may keep topics under %s", self._topics.prefix)

    def _sample(self, host: Host, now: float, first: bool) -> None:
        send = functools.partial(self._connection_of[host].send_report, host.sender)
        if first:
            status = Status(online=True, version=__version__, stream=host.outbox.stream, backlog=0)
            send(Channel.STATUS, status)
            send(Channel.MACHINE, host.machine_info())
        send(Channel.USAGE, host.sample(now, self._settings.interval))

    def _send_records(self) -> None:
        if self._displaced:
            raise FatalError(f"another simulation or agent reports for {self._settings.cluster!r}")
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + self._settings.interval
            self._send_status()
        self._scheduler.send_records(SCHEDULER, self._cluster.outbox)
        for host in list(self._cluster.with_records):
            if host.outbox.records:
                self._connection_of[host].send_records(host.sender, host.outbox)
            else:
                self._cluster.with_records.remove(host)

    def _send_status(self) -> None:
        outbox = self._cluster.outbox
        status = Status(
            online=True,
            version=__version__,
            stream=outbox.stream,
            backlog=len(outbox.records),
            scheduler=MARK,
            poll_ok=True,
            private=[],
            poll_duration=0.1,
            interval=self._settings.interval,
            directives=DIRECTIVES,
            wording=WORDING,
        )
        self._scheduler.send_report(SCHEDULER, Channel.STATUS, status)

    def _send_listing(self) -> None:
        outbox = self._cluster.outbox
        self._cluster.list_everything()
        self._listed_through = outbox.confirmed + len(outbox.records)

    def _on_scheduler_receipt(self, receipt: Receipt) -> None:
        self._displaced |= receipt.ignored
        # The daemon keeps asking until it reaches the listing that was already sent.
        if receipt.want_listing and self._cluster.outbox.confirmed >= self._listed_through:
            self._send_listing()
