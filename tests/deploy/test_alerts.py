"""The shipped alert rules, by promtool and against the daemon's own table of metrics."""

import re
import subprocess

import pytest

from drmon_daemon.metrics.families import FAMILIES
from tests.harness.shipped import DEPLOY
from tests.harness.waiting import need

RULES = (DEPLOY / "prometheus/drmon-alerts.yml").read_text()
CASES = DEPLOY / "prometheus/drmon-alerts.test.yml"
ALERTS = re.findall(r"- alert: (\w+)", RULES)
LABELS = {family.name: set(family.labels) for family in FAMILIES}
#: The labels that Prometheus adds to every series.
TARGET_LABELS = {"cluster", "instance", "job"}


def selectors(text):
    """Each metric's name, with the labels that are given to it."""
    found = re.findall(r"\b(drmon_\w+)(?:\{(.*?)\})?", text)
    return [(name, set(re.findall(r'(\w+)[=!~]+"', given))) for name, given in found]


def test_promtool_passes_every_case():
    command = [need("promtool", "prometheus or promtool"), "test", "rules", CASES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_case_that_fires():
    assert re.findall(r"- alertname: (\w+)\n.*\n +exp_alerts:\n", CASES.read_text()) == ALERTS


@pytest.mark.parametrize("text", [RULES, CASES.read_text()], ids=["rules", "cases"])
def test_only_real_metrics_and_their_own_labels_are_named(text):
    """promtool's cases prove something only if their series are like the daemon's."""
    found = selectors(text)
    assert len(found) > len(ALERTS)
    for name, labels in found:
        assert labels <= LABELS[name] | TARGET_LABELS, name


def test_joins_and_messages_name_labels_of_the_rules_own_metrics():
    for rule in re.split(r"- (?:alert|record): ", RULES)[1:]:
        known = TARGET_LABELS.union(*(LABELS[name] for name, _ in selectors(rule)))
        if "drmon:job_machine" in rule:
            known.add("machine")
        lists = re.findall(r"\b(?:on|without|group_left) \((.*?)\)", rule)
        named = {*re.findall(r"\w+", " ".join(lists)), *re.findall(r"\$labels\.(\w+)", rule)}
        assert named <= known, rule


@pytest.mark.parametrize("name", ["prometheus.yml", "prometheus-tls.yml"])
def test_the_shipped_configurations_load_the_rules(name):
    assert "\nrule_files: [drmon-alerts.yml]\n" in (DEPLOY / "prometheus" / name).read_text()
