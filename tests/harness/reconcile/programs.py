"""Reads the logs in which the jobs' programs report their own use."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.harness.waiting import need


def build(home):
    (home / "logs").mkdir()
    (home / "logs").chmod(0o777)
    source = Path(__file__).with_name("work.c")
    subprocess.run([need("gcc", "gcc"), "-O1", "-o", home / "work", source], check=True)
    (home / "work").chmod(0o755)


def read_log(path):
    """Each run of `work` in one attempt, as the list of its lines."""
    runs = defaultdict(list)
    for line in map(json.loads, path.read_text().split("\n")[:-1]):
        runs[line["host"], line["pid"]].append(line)
    return list(runs.values())


def read_logs(home):
    """By job id, the runs of each attempt."""
    jobs = defaultdict(list)
    for path in sorted((home / "logs").iterdir()):
        jobs[path.name.partition("-")[0].removesuffix(".undefined")].append(read_log(path))
    return dict(jobs)


def total(runs, key):
    return sum(run[-1][key] for run in runs)


def peak(runs):
    """The most memory that the runs held together at one moment."""
    changes = [(line["time"], 0, i, line["held"]) for i, run in enumerate(runs) for line in run]
    changes += [(run[-1]["time"], 1, i, 0) for i, run in enumerate(runs)]
    held, most = {}, 0
    for *_, run, size in sorted(changes):
        held[run] = size
        most = max(most, sum(held.values()))
    return most


def overlap(runs):
    """The largest number of runs at one moment."""
    return peak([[line | {"held": 1} for line in (run[0], run[-1])] for run in runs])


def first_time(runs):
    return min(run[0]["time"] for run in runs)


def last_time(runs):
    return max(run[-1]["time"] for run in runs)


def killed_while_growing(runs):
    """How many runs ended in `hold`, where only a lack of memory can kill them."""
    return sum(
        [line for line in run if line["action"] != "ended"][-1]["action"] == "hold" for run in runs
    )
