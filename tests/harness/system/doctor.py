"""Runs `drmon doctor`, and parses its output."""

import json
import re
import time

from tests.harness.processes import DRMON, drmon
from tests.harness.waiting import wait_for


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


def agreed_accounting(site):
    """The JSON of `drmon doctor accounting` on a lab, once no job's records are on their way."""

    def settled():
        time.sleep(1)
        command = *DRMON, "doctor", "accounting", "--json", "--url", site.url
        result = json.loads(site.lab.run("master", *command))
        assert not (result["differences"] or result["unsettled"]), result
        return result

    return wait_for(settled, "the books and the history to agree", 90)
