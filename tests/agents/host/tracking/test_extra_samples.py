"""When the agent takes extra samples, with real folders and inotify."""

import asyncio
import contextlib
import math
import time
from pathlib import Path

import pytest

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import Selector, Survey, Task, WatchedFolder
from drmon_agents.host.tracking.extra_samples import POLL_EVERY, ExtraSamples
from drmon_agents.host.tracking.starts import STEPS_IN_A_ROW
from drmon_schemas.enums import Role
from tests.harness.host.actors import Actor


class Agent:
    def __init__(self, folder):
        self.folder, self.woken = folder, asyncio.Event()
        self.extra = ExtraSamples(10, ProcFs(Path("/")), self.woken.set)
        self.watched = [
            WatchedFolder(str(folder), pattern=r"(?P<job>\d+)\.(?P<step>\d+)", exclusive=True)
        ]

    def update(self, *steps):
        self.extra.begin_regular()
        common = {"role": Role.SLAVE, "owner": None, "start_time": 0, "selector": Selector()}
        tasks = [Task(job_id="7", task_id=f"{s}.0", step_id=s, **common) for s in steps]
        survey = Survey(tasks, [("7",)], True, watched=self.watched)
        starts = self.extra.watcher.starts(survey)
        self.extra.plan(survey, [], 0)
        return starts


@pytest.fixture
def run(tmp_path):
    async def with_agent(test):
        agent = Agent(tmp_path)
        with contextlib.closing(agent.extra.watcher):
            # The first watch calls for one more survey.
            assert "7" not in agent.update().watched and agent.extra.due() < math.inf
            assert "7" in agent.update().watched and agent.extra.due() == math.inf
            await test(agent)

    return lambda test: asyncio.run(with_agent(test))


def test_a_step_calls_for_a_survey_and_is_missed_only_if_none_shows_it(run):
    async def test(agent):
        (agent.folder / "7.0").touch()
        await asyncio.wait_for(agent.woken.wait(), 30)
        assert agent.extra.due() < time.monotonic() + 0.1
        assert not agent.update().missed and not agent.update("0").missed
        (agent.folder / "7.0").unlink()
        (agent.folder / "cred_state").touch()
        assert not agent.update().missed and agent.extra.due() == math.inf
        (agent.folder / "7.1").touch()
        (agent.folder / "7.1").unlink()
        assert agent.update().missed == {"7": ["1"]}

    run(test)


def test_a_flood_of_steps_gets_few_surveys_and_another_job_still_gets_one(run):
    async def test(agent):
        def is_surveyed(name):
            agent.woken.clear()
            (agent.folder / name).touch()
            (agent.folder / name).unlink()
            assert agent.update().missed.keys() == {name.partition(".")[0]}
            return agent.woken.is_set()

        assert sum(is_surveyed(f"7.{n}") for n in range(1000)) <= STEPS_IN_A_ROW + 2
        assert is_surveyed("8.0")

    run(test)


def test_no_extra_sample_is_taken_once_the_cpu_time_is_spent(run, monkeypatch):
    async def test(agent):
        agent.extra.on_exit("7")
        # Regular samples alone never use the budget up.
        for extra in (False, True):
            assert agent.extra.due() < math.inf
            spent = time.process_time() + agent.extra.budget.capacity
            monkeypatch.setattr(time, "process_time", lambda spent=spent: spent)
            agent.extra.charge(extra=extra)
        (agent.folder / "7.0").touch()
        await asyncio.wait_for(agent.woken.wait(), 30)
        assert agent.extra.due() == math.inf

    run(test)


def test_with_no_folder_a_new_process_calls_for_a_survey(run):
    async def test(agent):
        agent.watched = []
        assert "7" in agent.update().watched and "7" not in agent.update().watched
        with Actor():
            wait = agent.extra.due() - time.monotonic()
            assert wait <= POLL_EVERY
            await asyncio.sleep(wait + 0.01)
            assert agent.extra.begin_extra() == (set(), True)

    run(test)
