"""The manual's tables against the code and files that they describe."""

import json
import re

import click
import msgspec

import drmon
from drmon.cli import main
from drmon.cli.accounting import accounting
from drmon_bus.config.settings import SECTIONS
from drmon_daemon.metrics.families import FAMILIES
from drmon_schemas.findings import FindingKind
from drmon_schemas.thresholds import Thresholds
from tests.harness.manual import ROOT, read_page
from tests.harness.metrics_page import PAGE, with_present_table

SETTINGS = re.findall(
    r"^\| `(\w+)` \| ([a-z, ]+) \| (.+?) \|", read_page("reference/settings"), re.M
)


def commands(group, context):
    """Each command that is not a group, by the words that call it."""
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = click.Context(command, context, name)
        if isinstance(command, click.Group):
            yield from commands(command, inner)
        else:
            yield f"{context.command_path} {name}", command


def test_every_command_is_listed_with_each_flag_that_is_not_a_setting():
    rows = re.findall(r"^\| `(drmon(?: [a-z]+)+).*\|(.*)\|$", read_page("reference/commands"), re.M)
    listed = {name: set(re.findall(r"--[\w-]+", flags)) for name, flags in rows}
    settings = {"--config", *(f"--{name.replace('_', '-')}" for name, _, _ in SETTINGS)}
    declared = dict(commands(main, click.Context(main, info_name="drmon")))
    declared["drmon doctor accounting"] = accounting
    assert listed.keys() == declared.keys()
    for name, command in declared.items():
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        assert flags - settings <= listed[name] <= flags, name


def test_every_public_python_name_is_listed():
    methods = [name for name in vars(drmon.MonitoringSession) if not name.startswith("_")]
    names = {*drmon.__all__, *drmon.caps.__all__, *methods} - {"__version__"}
    assert names <= set(re.findall(r"\w+", read_page("reference/python")))


def test_every_route_and_parameter_is_listed(site):
    site.start_broker()
    site.start_daemon()
    routes = json.loads(site.fetch("/api/v1/openapi.json")[1])["paths"]
    page = read_page("reference/api")
    assert routes
    for route, methods in routes.items():
        path = route.removeprefix("/api/v1").removeprefix("/")
        assert re.search("`" + re.sub(r"\{\w+\}", "<[A-Za-z]+>", path) + "`", page), route
        for parameter in methods["get"].get("parameters", []):
            assert re.search(rf"[`<?]{parameter['name']}[`>=]", page), (route, parameter["name"])


def test_every_setting_is_listed_with_its_section_and_default():
    def spelled(default):
        return str(default).removesuffix(".0").replace("True", "true")

    listed = [
        (section, name, default.strip("`"))
        for name, sections, default in SETTINGS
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


def test_every_alert_is_listed_with_its_delay():
    rules = (ROOT / "deploy/prometheus/drmon-alerts.yml").read_text()
    declared = re.findall(r"- alert: (\w+).*? for: (\d+)m", rules, re.DOTALL)
    listed = re.findall(r"^\| `(Drmon\w+)` \|.*\| (\d+) \|$", read_page("admin/prometheus"), re.M)
    assert listed == declared


def test_every_kind_of_finding_is_listed_in_order_and_every_threshold_with_its_default():
    page = read_page("reference/findings")
    assert re.findall(r"^\| ([A-Z_]+) \|", page, re.M) == list(FindingKind)
    listed = {name: float(value) for name, value in re.findall(r"`(\w+)` \| ([\d.]+) \|", page)}
    assert listed == msgspec.structs.asdict(Thresholds())
