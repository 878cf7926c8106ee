"""Prints results: drmon's figure, its baseline and their ratio. Only a wrong answer fails."""

import math
import os
import platform
from collections.abc import Sequence
from pathlib import Path

_COLUMNS = "{:<46} {:>12} {:>12} {:>7}"


class BenchmarkError(SystemExit):
    """The run's figures mean nothing: an answer was wrong, or something did not start."""

    def __init__(self, why: str) -> None:
        super().__init__(f"FAILED: {why}")


def heading(title: str, baseline: str = "") -> None:
    print(f"\n{title}")
    if baseline:
        note(f"baseline: {baseline}")
    note(hardware())
    print(_COLUMNS.format("", "drmon", "baseline", "ratio"), flush=True)


def row(what: str, drmon: float, unit: str = "", *, baseline: float | None = None) -> None:
    line = _COLUMNS.format(
        what,
        _figure(drmon, unit),
        "" if baseline is None else _figure(baseline, unit),
        f"{_figure(drmon / baseline)}x" if baseline else "",
    )
    print(line.rstrip(), flush=True)


def note(text: str) -> None:
    print(f"  {text}", flush=True)


def percentile(values: Sequence[float], share: float) -> float:
    """The least value that `share` of them do not exceed."""
    if not values:
        raise BenchmarkError("nothing was measured; make the run longer")
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
    )


def _figure(value: float, unit: str = "") -> str:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number} {unit}".rstrip()
