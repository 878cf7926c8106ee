"""The scheduler agent's backfill, with made-up books and a real broker and daemon."""

import asyncio
import contextlib
import shutil
import time

from drmon_agents.scheduler import service
from drmon_agents.scheduler.books import Slice
from drmon_agents.scheduler.protocol import Snapshot
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.service.lifecycle import Lifecycle
from drmon_schemas.wording import Wording
from tests.harness.mqtt import until
from tests.harness.past import past_job, write_trace
from tests.harness.processes import drmon

YESTERDAY = int(time.time()) - 86400


class System:
    """A scheduler with no live job, whose books have one job."""

    logs, directives, wording = (), None, Wording()

    def __init__(self, restricted=None, hangs=False):
        self.restricted, self.hangs = restricted, hangs
        self.polls, self.asked = 0, []

    async def poll(self, unwatched):
        self.polls += 1
        return Snapshot(time=time.time(), restricted=self.restricted)

    async def slices(self, since, until):
        self.asked.append((since, until))
        if self.hangs:
            await asyncio.Future()
        yield Slice([past_job("old", YESTERDAY)] * (since < YESTERDAY), (since, until), 1)

    async def polled(self, count):
        goal = self.polls + count
        await until(lambda: self.polls >= goal)

    @contextlib.asynccontextmanager
    async def agent(self, site, name="head"):
        state = str(site.folder / name)
        settings = SchedulerSettings(
            broker=(site.broker_url,), state_dir=state, name=name, interval=0.1
        )
        life = Lifecycle()
        task = asyncio.create_task(
            service.serve(settings, "toy", lambda *_: self, lambda _: self, life)
        )
        yield self
        life.stop()
        await task


def has_yesterday(site):
    report = site.get(f"report?since={YESTERDAY - 60}&until={YESTERDAY + 60}")
    return (report["total"]["slotTime"], report["gaps"]) == (10, [])


async def test_each_new_store_is_filled_in_and_an_import_disturbs_no_agent(site, caplog):
    site.start_broker()
    daemon = site.start_daemon()
    async with System().agent(site) as system:
        await until(lambda: has_yesterday(site))
        assert abs(system.asked[0][0] - (time.time() - 30 * 86400)) < 600
        daemon.stop()
        shutil.rmtree(site.folder / "daemon")
        await asyncio.to_thread(site.start_daemon)
        await until(lambda: has_yesterday(site))

        caplog.clear()
        statuses = site.subscribe("drmon/v1/default/schedulers/+/status")
        write_trace(trace := site.folder / "trace.swf", 10, YESTERDAY - 9000)
        flags = "--broker", site.broker_url, "--state-dir", site.folder / "head", "--name", "head"
        result = await asyncio.to_thread(drmon, "import", "swf", trace, *flags)
        assert "10 added" in result.stdout
        await system.polled(3)
        assert len({(each["online"], each["stream"]) for each in statuses.messages()}) == 1
        assert not caplog.records


async def test_a_restricted_or_standby_agent_reads_no_books_and_hanging_ones_stop_no_poll(site):
    site.start_broker()
    site.start_daemon()
    async with System(restricted="it is no operator", hangs=True).agent(site) as active:
        await active.polled(10)
        async with System().agent(site, "spare") as standby:
            await standby.polled(30)
            assert active.asked == standby.asked == []
        active.restricted = None
        await until(lambda: active.asked)
        await active.polled(3)
