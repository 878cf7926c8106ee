"""The manual's tables against the code and files that they describe."""

import re

import msgspec

from drmon_bus.config.settings import SECTIONS
from drmon_daemon.metrics.families import FAMILIES
from tests.harness.manual import ROOT, read_page
from tests.harness.metrics_page import PAGE, with_present_table


def test_every_setting_is_listed_with_its_section_and_default():
    def spelled(default):
        return str(default).removesuffix(".0").replace("True", "true")

    rows = re.findall(r"^\| `(\w+)` \| ([a-z, ]+) \| (.+?) \|", read_page("settings"), re.M)
    listed = [
        (section, name, default.strip("`"))
        for name, sections, default in rows
        for section in sections.split(", ")
    ]
    declared = [
        (section, field.name, spelled(field.default).strip("(',)") or "unset")
        for section, kind in SECTIONS.items()
        for field in msgspec.structs.fields(kind)
    ]
    assert sorted(listed) == sorted(declared)


def test_every_metric_is_listed():
    page = PAGE.read_text()
    assert page == with_present_table(page), "run python -m tests.harness.metrics_page"
    assert set(re.findall(r"`(drmon_\w+)[`{]", page)) == {family.name for family in FAMILIES}


def test_every_alert_is_listed_with_its_action():
    rules = (ROOT / "deploy/prometheus/drmon-alerts.yml").read_text()
    alerts, actions = re.findall(r"- alert: (\w+)", rules), re.findall(r"action: (.*)", rules)
    listed = re.findall(r"^\| `(Drmon\w+)` \|.*\| (.*) \|$", read_page("dashboards"), re.M)
    assert listed == list(zip(alerts, actions, strict=True))
