"""The daemon's answers for the recordings, against the golden files and the release's own."""

import asyncio
import collections
import functools
import gzip
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.release.comparing import losses
from tests.harness.release.corrections import CORRECTIONS
from tests.harness.release.player import HERE, SCENES, SYSTEMS, play


def steady(api, scrape):
    """The answers without the daemon's process figures, or digits that depend on Python's `sum`."""

    def rounded(text):
        return re.sub(r"\d+\.\d{7,}(?![\de])", lambda found: str(round(float(found[0]), 6)), text)

    scrape = re.sub(r"(?m)^(process_\w+) .*", r"\1 0", scrape)
    # The daemon's own version is no figure, nor is the user who runs the tests.
    scrape = re.sub(r'(?m)^(drmon_build_info.*version=)"[^"]*"', r'\1""', scrape)
    api = api | {"status": api["status"] | {"version": "", "caller": None}}
    return json.loads(rounded(json.dumps(api))), rounded(scrape)


@functools.cache
def todays(system, scene):
    return steady(*asyncio.run(play(system, scene)))


def name(job):
    return f"{job['jobName']}-{job['jobId']}{'-rest' if job['arrayRemainder'] else ''}"


def comparable(api, scrape):
    """The answers with each list keyed by name, so that a new item does not shift the rest."""
    for route in ("jobs", "jobtable"):
        api = api | {route: api[route] | {"items": {name(job): job for job in api[route]["items"]}}}
    # A group whose jobs were all cancelled while they waited now has a row, for its ends.
    by_name = api["report?by=name"]
    api["report?by=name"] = by_name | {"items": [row for row in by_name["items"] if row["jobs"]]}
    events = collections.defaultdict(dict)
    for event in api["events"]["items"]:
        own = events[name(event["job"])]
        own[len(own)] = event
    api["events"] = api["events"] | {"items": events}
    metrics = {}
    for family in text_string_to_metric_families(scrape):
        metrics[f"type of {family.name}"] = family.type
        for sample in family.samples:
            labels = ",".join(map("=".join, sorted(sample.labels.items())))
            metrics[f"{sample.name}{{{labels}}}"] = sample.value
    return api | {"metrics": metrics}


@functools.cache
def changes(system):
    released = json.loads(gzip.decompress((HERE / system / "answers.json.gz").read_bytes()))
    return [
        change
        for scene in SCENES
        for change in losses(
            comparable(*steady(*released[scene])),
            comparable(*todays(system, scene)),
            f"{system}.{scene}",
        )
    ]


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_answers_are_the_golden_ones(system, request):
    api, scrape = todays(system, "replayed")
    # The routes that are left out repeat what `jobs` has.
    api = {route: answer for route, answer in api.items() if not re.fullmatch(r"jobs/[^/]+", route)}
    for route in ("events", "jobtable"):
        api[route] = api[route] | {"items": api[route]["items"][-1:]}
    made = {"api.json": json.dumps(api, indent=1) + "\n", "metrics.txt": scrape}
    for suffix, text in made.items():
        golden = HERE / system / f"golden-{suffix}"
        if request.config.getoption("--update-golden"):
            golden.write_text(text)
        assert text.splitlines() == golden.read_text().splitlines(), "see --update-golden"


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_daemon_accepts_every_message_of_the_released_agents(system):
    for scene in ("replayed", "resumed"):
        refusals = r"(?m)^drmon_(?:messages_dropped|records_lost)_total\S* (.*)"
        assert set(re.findall(refusals, todays(system, scene)[1])) == {"0.0"}


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_released_series_and_field_has_its_value_or_a_listed_correction(system):
    assert [c for c in changes(system) if not any(fix.covers(*c) for fix in CORRECTIONS)] == []


def test_every_listed_correction_is_made():
    made = [change for system in SYSTEMS for change in changes(system)]
    assert [fix for fix in CORRECTIONS if not any(fix.covers(*change) for change in made)] == []
