"""Runs `drmon doctor`, and parses its output."""

import re

from tests.harness.processes import drmon


def findings(output):
    """Each check's grade, message and remedy. Every warning and failure must have a remedy."""
    found = re.findall(r"^  (\w+) +(\w+) +(.*)(?:\n +-> (.*))?", output, re.M)
    assert found and all(remedy for grade, *_, remedy in found if grade in ("warn", "FAIL")), output
    return {check: f"{grade} {text} {remedy}" for grade, check, text, remedy in found}


def doctor(site, *args, status, **options):
    done = drmon(
        "doctor", *args, "--broker", site.broker_url, "--state-dir", site.folder, **options
    )
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    return findings(done.stdout)
