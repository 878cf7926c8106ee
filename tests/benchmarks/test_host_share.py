"""The host agent's benchmark runs at a tiny size, and passes its own check. No figure is judged."""

import subprocess
import sys
from pathlib import Path

from tests.harness.waiting import need, unavailable


def test_the_host_agent_agrees_with_psutil_and_the_cgroups():
    need("mosquitto", "mosquitto")
    need("mosquitto_sub", "mosquitto-clients")
    tiny = ["--jobs=2", "--interval=0.1", "--settle=1", "--cycles=1"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.host_share", *tiny],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=180,
    )
    if "Skipped" in done.stdout:
        unavailable(done.stdout.strip())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "share of one core" in done.stdout and "agree with psutil" in done.stdout
