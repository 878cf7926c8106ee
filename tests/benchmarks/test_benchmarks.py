"""The daemon's benchmarks run at a tiny size, and pass their own checks. No figure is judged."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import MODULES, results
from tests.harness.waiting import need

TINY = ["--scale=0.001", "--interval=0.1"]
RUNS = {
    "restart": (["--jobs=300"], "retained topics restored"),
    "history": (
        ["--jobs=300", "--watched=60", "--imported=50", "--rounds=1", "--idle=0.1"],
        "Page",
    ),
    "load": (["--duration=0.3"], "Longest hold of the event loop"),
    "ingest": (["--duration=0.5"], "CPU for each sample"),
    "scrape": (["--rounds=1"], "CPU for a scrape"),
    "churn": (["--duration=0.3"], "Retained topics"),
}


@pytest.fixture(scope="module")
def running():
    """The benchmarks mostly wait, so they run side by side."""
    need("mosquitto", "mosquitto")
    processes = {
        name: subprocess.Popen(
            [sys.executable, "-m", f"benchmarks.{name}", *TINY * (name != "history"), *flags],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, (flags, _) in RUNS.items()
    }
    yield processes
    for process in processes.values():
        with process:
            process.terminate()


@pytest.mark.parametrize("name", RUNS)
def test_a_benchmark_runs(running, name):
    output, _ = running[name].communicate(timeout=180)
    assert running[name].returncode == 0, output
    assert RUNS[name][1] in output and "totals agree" in output
    assert name in MODULES


@pytest.mark.parametrize(("baseline", "ending"), [(None, ""), (10, " 10 ms 3x"), (0, " 0 ms")])
def test_a_row_has_a_ratio_only_to_a_baseline_above_zero(capsys, baseline, ending):
    results.row("Work", 30, "ms", baseline=baseline)
    assert " ".join(capsys.readouterr().out.split()) == f"Work 30 ms{ending}"
