"""Reads the shipped dashboards, and asks Prometheus what Grafana would ask it."""

import json
import re
import urllib.parse

from tests.harness.shipped import DEPLOY

BOARDS = {
    path.stem: json.loads(path.read_text())
    for path in sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
}
INTERVALS = {"__rate_interval": "1m", "__interval": "5m", "__range": "1h"}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def variables(board):
    return {variable["name"]: variable for variable in board["templating"]["list"]}


def filled(board, text, choices):
    """The query with its variables filled in, with All where allowed.

    An unknown one is an error.
    """
    own = {name: v.get("allValue") or choices.get(name) for name, v in variables(board).items()}
    return re.sub(r"\$(\w+)", lambda found: (own | INTERVALS)[found[1]], text)


def ask(site, path, **parameters):
    url = f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    status, body = site.fetch(url, site.prometheus_port)
    assert status == 200, (parameters, body)
    return json.loads(body)["data"]


def options(site, query):
    """The values that a dashboard's variable offers."""
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
    return ask(site, f"label/{label}/values", **{"match[]": series})


def answer(site, query):
    """The labels and the value of each series, without those that Grafana would leave blank."""
    found = ask(site, "query", query=query)["result"]
    return [(s["metric"], float(s["value"][1])) for s in found if s["value"][1] != "NaN"]
