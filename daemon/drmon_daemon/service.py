"""Builds the daemon's parts, connects them to each other, and runs them."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from drmon_bus.config.addresses import Address, listen, parse_listen
from drmon_bus.config.settings import DaemonSettings, parse_leaders
from drmon_bus.mqtt.access import DAEMON_LOGIN, Access
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon.findings.past import History
from drmon_daemon.findings.review import Reviewer
from drmon_daemon.findings.site import site_findings
from drmon_daemon.gc_tuning import keep_collecting
from drmon_daemon.http.auth import Auth
from drmon_daemon.http.routing import Backend
from drmon_daemon.http.server import serving
from drmon_daemon.http.visibility import Visibility
from drmon_daemon.ingest.history import HistoryIntake
from drmon_daemon.ingest.host_retirement import HostRetirement
from drmon_daemon.ingest.intake import READ_DELAY, Intake, subscriptions
from drmon_daemon.ingest.leader import LeaderElection
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.publish.publisher import Publisher, daemon_status
from drmon_daemon.publish.retained_cleanup import RetainedCleanup
from drmon_daemon.state.capacity import close_row
from drmon_daemon.storage.committer import BIG_STEP, keep_house, open_committer
from drmon_daemon.storage.retention import DAY
from drmon_daemon.storage.rollback import RollbackCheck
from drmon_daemon.storage.schema import FILE_NAME

log = logging.getLogger(__name__)

#: How long a stopping daemon goes on publishing what it has committed.
DRAIN_TIMEOUT = 2.0
#: Seconds to open a large store, which may first have to drop an earlier format's indexes.
OPENING_PER_GIGABYTE = 200


class _StoppedError(Exception):
    pass


class Rules(NamedTuple):
    """The daemon's access rules, which a broker in the same process applies to its clients."""

    auth: Auth
    visibility: Visibility
    #: Counts and logs a message that the broker has refused.
    note_denied: Callable[[str], None]


async def serve(
    settings: DaemonSettings,
    life: Lifecycle,
    listener: socket.socket | None = None,
    share_rules: Callable[[Rules], None] = lambda rules: None,
) -> None:
    access = Access.of(settings, DAEMON_LOGIN)
    auth, site = Auth(settings), site_findings(settings.findings_file)
    listener = listener or listen(parse_listen(settings.listen), "--listen")
    with contextlib.suppress(OSError):
        if gigabytes := (settings.state_path / FILE_NAME).stat().st_size // 10**9:
            life.allow_for_start(gigabytes * OPENING_PER_GIGABYTE)

    def allow(seconds: float) -> None:
        if life.stopping.is_set():
            raise _StoppedError
        life.allow_for_start(seconds)

    with listener, contextlib.suppress(_StoppedError), contextlib.ExitStack() as stack:
        # On a thread, so that a signal can stop a long migration.
        committer = await asyncio.to_thread(stack.enter_context, open_committer(settings, allow))
        committer.cluster.site = site

        def repair_topics() -> None:
            publisher.republish()
            cleanup.wanted.set()

        def elected() -> None:
            publisher.republish()
            intake.wake.set()

        def restored() -> None:
            link.replace_will(daemon_status(committer, online=False))
            repair_topics()

        topics, place = committer.topics, f"{socket.gethostname()}:{settings.state_path.absolute()}"
        election = LeaderElection(topics, place, elected, repair_topics)
        rollback = RollbackCheck(committer, election.alone, restored)
        publisher = Publisher(committer, rollback)
        intake = Intake(
            committer, rollback, publisher.send_receipt, HistoryIntake(committer, settings)
        )
        cleanup = RetainedCleanup(committer, access)
        retirement = HostRetirement(committer, settings.retire_days * DAY)
        handlers = {
            topics.daemon_mark: rollback.receive_mark,
            topics.daemon_claim: election.receive,
            topics.daemon_retire: retirement.receive,
        }

        def connected() -> None:
            intake.broker_reached()
            rollback.connected()
            election.connected()

        link = Link(
            access,
            subscriptions=[*handlers, *subscriptions(topics)],
            will=daemon_status(committer, online=False),
            on_message=lambda message: handlers.get(message.topic, intake.receive)(message),
            on_connect=connected,
            probe_acl=True,
            read_delay=READ_DELAY,
        )
        started = time.time()

        def active() -> bool:
            return link.connected.is_set() and election.alone.is_set() and rollback.passed.is_set()

        async def publish() -> None:
            await election.probe(access, rollback.receive_mark)
            async with link.open(), asyncio.TaskGroup() as group:
                background = (election.hold(link), retirement.run(link, active), cleanup.run())
                tasks = [group.create_task(work) for work in background]
                await publisher.run(link, life, election.alone)
                for task in tasks:
                    task.cancel()

        def health() -> Health:
            unpublished = max(0, committer.committed - committer.published)
            counts = intake.received, intake.dropped
            return Health(started, active(), unpublished, *counts, denied=link.denied_families)

        visibility = Visibility(committer.cluster, parse_leaders(settings.leaders))
        share_rules(Rules(auth, visibility, intake.note_denied))
        history = History(committer)
        backend = Backend(settings, committer, auth, visibility, health, life.stopping, history)
        async with serving(listener, backend), asyncio.TaskGroup() as group:
            publishing = group.create_task(publish())
            housekeeping = group.create_task(keep_house(committer, settings))
            reviewing = group.create_task(
                Reviewer(committer, history).run(active, intake.is_behind)
            )
            gc_timer = group.create_task(keep_collecting())
            scheme, address = "https" if auth.tls else "http", Address(*listener.getsockname()[:2])
            log.info("serving %s://%s from %s", scheme, address, settings.state_path)
            life.ready()
            await intake.run(life, link.connected.is_set)
            housekeeping.cancel()
            reviewing.cancel()
            gc_timer.cancel()
            publisher.finish()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(publishing, DRAIN_TIMEOUT if active() else 0)
            close_row(committer.cluster)
            await committer.commit(save_published=True)
            while committer.cluster.jobs.unsaved():
                await committer.commit(checkpoint=BIG_STEP)
