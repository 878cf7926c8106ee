"""A driver that hangs."""

import asyncio
import threading

from drmon_agents.host.hardware import gpus
from drmon_agents.host.hardware.gpus import GpuPoller
from drmon_schemas.gpus import GpuInfo, GpuReading
from tests.harness.waiting import wait_for


class Driver:
    def __init__(self):
        self.well, self.calls = threading.Event(), 0

    def describe(self):
        self.devices = [GpuInfo(uuid="GPU-1", index=0)]

    def read(self, jobs):
        self.calls += 1
        self.well.wait(60)
        return [GpuReading(uuid="GPU-1", memory=len(jobs))]


def test_one_thread_answers_every_question():
    driver = Driver()
    driver.read = lambda jobs: [threading.current_thread()]
    watch = GpuPoller(driver)
    assert len({wait_for(lambda: asyncio.run(watch.read({})))[0] for _ in range(3)}) == 1


def test_a_hung_call_costs_one_thread_and_only_the_readings(monkeypatch):
    monkeypatch.setattr(gpus, "TIMEOUT", 0.2)
    driver = Driver()
    watch = GpuPoller(driver)
    devices = asyncio.run(watch.describe())
    assert [asyncio.run(watch.read({})) for _ in range(5)] == [[]] * 5
    assert asyncio.run(watch.describe()) == devices == [GpuInfo(uuid="GPU-1", index=0)]
    assert driver.calls == 1
    driver.well.set()
    (reading,) = wait_for(lambda: asyncio.run(watch.read({5: "1", 6: "1"})))
    assert reading.memory == 2
