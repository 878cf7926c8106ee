"""The kinds of panel. Every query that passes through here is confined to the chosen cluster."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, timeseries
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.queries import in_cluster

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
#: The dashboard that shows one value of a label. It has a variable of the label's name.
DETAILS = {"machine": "host", "job_id": "job", "owner": "user", "reservation_id": "reservations"}

Panel = stats.Panel | timeseries.Panel | tables.Panel | heatmap.Panel
P = TypeVar("P", stats.Panel, timeseries.Panel, tables.Panel, heatmap.Panel)


class Unit(StrEnum):
    NUMBER = "short"
    BYTES = "bytes"
    BYTES_A_SECOND = "Bps"
    SECONDS = "s"
    RATIO = "percentunit"
    WATTS = "watt"
    #: The unit for a date that is given in milliseconds.
    DATE = "dateTimeAsIso"


class Column(NamedTuple):
    title: str
    query: str
    unit: Unit = Unit.NUMBER


def _panel(panel: P, title: str, note: str, queries: Sequence[prometheus.Dataquery]) -> P:
    for letter, query in zip(ascii_uppercase, queries, strict=False):
        panel.with_target(query.ref_id(letter))
    if note:
        panel.description(note)
    return panel.title(title).datasource(SOURCE).height(8)


def _query(text: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(in_cluster(text))


def _link(label: str, value: str) -> dict[str, str]:
    shared = "${__url_time_range}&var-datasource=${datasource}&var-cluster=${cluster:percentencode}"
    url = f"/d/drmon-{DETAILS[label]}?{shared}&var-{label}=${{{value}:percentencode}}"
    return {"title": f"Open the {DETAILS[label]} dashboard", "url": url}


def _colours(usual: str, raised: str | None = None) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(color=usual), *([model.Threshold(1, raised)] if raised else [])]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def stat(
    title: str, query: str, unit: Unit = Unit.NUMBER, *, note: str = "", bad: bool = False
) -> stats.Panel:
    """The value at the end of the time range. With `bad`, 1 or more is a warning."""
    return (
        _panel(stats.Panel(), title, note, [_query(query).instant()])
        .height(4)
        .unit(unit)
        .no_value("unknown")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(_colours("green", "orange") if bad else _colours("text"))
    )


def verdict(title: str, query: str, good: str, bad: str, *, note: str = "") -> stats.Panel:
    """The query gives 0 for good and 1 for bad."""
    words = {"0": model.ValueMappingResult(text=good), "1": model.ValueMappingResult(text=bad)}
    return stat(title, query, note=note, bad=True).mappings([model.ValueMap(words)])


def graph(
    title: str,
    lines: Mapping[str, str],
    unit: Unit = Unit.NUMBER,
    *,
    note: str = "",
    stacked: bool = False,
    link: str | None = None,
) -> timeseries.Panel:
    """`lines` has each query under its legend. `link` is a label in `DETAILS`."""
    queries = [_query(query).range().legend_format(legend) for legend, query in lines.items()]
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    panel = _panel(timeseries.Panel(), title, note, queries).unit(unit).min(0)
    panel.legend(legend.display_mode(options.LegendDisplayMode.LIST))
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(40)
    if link:
        links = model.DynamicConfigValue("links", [_link(link, f"__field.labels.{link}")])
        panel.override_by_field_type("number", [links])
    return panel


def spread(title: str, buckets: str, *, note: str = "") -> heatmap.Panel:
    """How many durations fell in each bucket of a histogram, over time."""
    query = _query(f"sum by (le) (increase({buckets}[$__interval]))").legend_format("{{le}}")
    return (
        _panel(heatmap.Panel(), title, note, [query.range().format(PromQueryFormat.HEATMAP)])
        .interval("5m")
        .calculate(False)
        .show_tooltip()
        .color(
            heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues").steps(64)
        )
        .y_axis(heatmap.YAxisConfig().unit(Unit.SECONDS))
    )


def table(
    title: str,
    rows: str,
    keys: Mapping[str, str],
    columns: Sequence[Column],
    *,
    labels: Mapping[str, str] = {},
    note: str = "",
) -> tables.Panel:
    """A row for each series of `rows`, sorted by the first column, largest first.

    `keys` has the headings of the labels that name a row, and `labels` those of others of `rows`.
    """
    headings, on = {**keys, **labels}, ", ".join(keys)
    texts = [f"max by ({', '.join(headings)}) ({rows})"]
    texts += (f"max by ({on}) (({column.query}) and on ({on}) ({rows}))" for column in columns)
    queries = [_query(text).instant().format(PromQueryFormat.TABLE) for text in texts]
    values = (f"Value #{letter}" for letter in ascii_uppercase[1:])
    names = headings | {value: column.title for value, column in zip(values, columns, strict=False)}
    arrangement = {
        # Grafana leaves the letter out when only one query answers.
        "excludeByName": dict.fromkeys(("Time", "Value", "Value #A"), True),
        "indexByName": {name: index for index, name in enumerate(names)},
        "renameByName": names,
    }
    panel = (
        _panel(tables.Panel(), title, note, queries)
        .height(10)
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(model.DataTransformerConfig("organize", options=arrangement))
        .sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    )
    for column in columns:
        panel.override_by_name(column.title, [model.DynamicConfigValue("unit", column.unit)])
    for label, heading in headings.items():
        if label in DETAILS:
            links = model.DynamicConfigValue("links", [_link(label, "__value.raw")])
            panel.override_by_name(heading, [links])
    return panel
