"""GPUs from the agent to Prometheus's text, with the real binding over a stand-in library."""

import json
import re

import pytest

from tests.harness.host.actors import Actor
from tests.harness.nvml import LOST, NOT_SUPPORTED, Nvml
from tests.harness.processes import DRMON, drmon
from tests.harness.waiting import wait_for

GIB = 2**30
FREE = (0, 0, 60_000)
X_SERVER = (-1, 4 * 2**20)


@pytest.fixture
def nvml(tmp_path):
    return Nvml(tmp_path)


def once(nvml):
    done = drmon("agent", "host", "--once", env=nvml.environment)
    assert done.returncode == 0
    return json.loads(done.stdout), done.stderr


def test_a_library_with_no_driver_is_no_error(nvml):
    found, log = once(nvml)
    assert (found["machine"]["gpus"], log) == ([], "")


def test_what_a_device_does_not_support_is_null_and_a_lost_one_is_logged(nvml):
    nvml.set((1, NOT_SUPPORTED, 90_500, 1, -1), (0, LOST, LOST), (0, LOST, LOST))
    found, log = once(nvml)
    assert [(gpu["index"], gpu["mig"], gpu["totalMemory"]) for gpu in found["machine"]["gpus"]] == [
        (index, index == 0, 80 * GIB) for index in range(3)
    ]
    mig, lost, _ = found["gpus"]
    assert (mig["utilization"], mig["power"]) == (None, 90.5)
    assert mig["shares"] == [{"jobId": None, "processes": 1, "memory": None}]
    assert (lost["utilization"], lost["power"], lost["shares"]) == (None, None, None)
    assert log.count("GetPowerUsage failed") == 1


def test_a_jobs_use_of_gpus(site, nvml):
    nvml.set(FREE, FREE, FREE)
    site.start_broker()
    site.start_daemon()
    site.start_service(
        "host", "agent", "host", "--name", "n", "--interval", 0.2, env=nvml.environment
    )
    wait_for(lambda: len(site.get("machines/n")["gpus"]) == 3)
    with Actor([*DRMON, "run", "--state-dir", site.folder / "host", "--"]) as actor:
        child = actor.do("worker()")
        nvml.set(
            (0, 85, 300_000, actor.pid, GIB, child, 2 * GIB, *X_SERVER),
            FREE,
            (0, 9, 1, child, GIB, 1, 5),
        )
        job_id = wait_for(lambda: site.get("jobs")["items"])[0]["jobId"]

        def figures():
            keys = ("index", "shared", "utilization", "memory", "power")
            return [tuple(gpu[key] for key in keys) for gpu in site.job(job_id)["gpus"]]

        wait_for(lambda: figures() == [(0, False, 0.85, 3 * GIB, 300), (2, True, None, GIB, None)])
        metrics = site.fetch("/metrics")[1]
        assert re.findall(r'drmon_job_gpu_power_watts\{gpu="(.)".* (.*)', metrics) == [
            ("0", "300.0")
        ]
        assert 'drmon_gpu_power_watts{gpu="1",machine="n"} 60.0' in metrics
        page = drmon("job", job_id, "--long", "--url", site.url).stdout
        assert re.search(r"n +0 +Stand-in +85% +3.0GiB +300W", page)
        assert re.search(r"GPUs +2, 85% busy \(1 not known\)", page)
        assert "3x Stand-in" in drmon("machines", "--url", site.url).stdout
    site.job(job_id, jobState="DONE", gpus=[])
