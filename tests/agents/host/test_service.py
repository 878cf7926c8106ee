"""The command `drmon agent host`: its flags, and what it loads."""

import subprocess
import sys

import pytest

from tests.harness.processes import clean_environment, drmon


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--root", "/"], "needs --once"),
        (["--once", "--root", "/nonexistent"], "does not exist"),
        (["--once", "--slots", "-1"], "--slots"),
        (["--once", "--scheduler", "lsf"], "unknown batch system"),
    ],
)
def test_bad_flags(flags, cause):
    done = drmon("agent", "host", *flags)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


def test_the_agent_loads_no_heavy_library():
    code = (
        "import sys, drmon.cli.host, drmon_agents.host.service, drmon_agents.systems.registry;"
        "import drmon_agents.systems.gridengine.node.survey;"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], env=clean_environment()).split()
    assert b"paho" in loaded
    assert not {b"lxml", b"aiohttp", b"rich", b"amqtt"} & set(loaded)
