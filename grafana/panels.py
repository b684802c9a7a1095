"""The kinds of panel that the dashboards use. Tables have a module of their own."""

import string
from collections.abc import Mapping
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

from grafana.dashboard import DATASOURCE
from grafana.queries import STATES, rewritten, state_codes

STATE_COLOURS = {
    "free": "green",
    "leased": "blue",
    "busy": "yellow",
    "drained": "purple",
    "unhealthy": "red",
    "kept": "light-orange",
}
NOT_REPORTED = "No exporter reported in this period."
# How high a graph's axis goes at least. A graph of zeros would go up to 100 jobs, or 96 bytes.
_LEAST_SCALES = {"percentunit": 1, "none": 1, "bytes": 2**30, "binBps": 2**20}
_Panel = TypeVar("_Panel", stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)


def titled(
    panel: _Panel, title: str, description: str, empty: str, width: int, height: int
) -> _Panel:
    """`empty` is shown when there is no data, and says what that means."""
    panel.title(title).description(description).no_value(empty).datasource(DATASOURCE)
    return panel.span(width).height(height)


def query(expression: str, number: int = 0) -> prometheus.Dataquery:
    return (
        prometheus.Dataquery()
        .datasource(DATASOURCE)
        .ref_id(string.ascii_uppercase[number])
        .expr(" ".join(expression.split()))
    )


def steps(base: str, *above: tuple[float, str]) -> dashboard.ThresholdsConfig:
    """A colour, and others from certain values up."""
    levels = [model.Threshold(value, colour) for value, colour in ((None, base), *above)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def count(
    title: str,
    description: str,
    expression: str,
    colour: str,
    width: int = 3,
    empty: str = "No report",
) -> stat.Panel:
    """One number, as of now. It has its colour only when above zero."""
    return (
        titled(stat.Panel(), title, description, empty, width, 3)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .unit("none")
        .thresholds(steps("text", (0.001, colour)))
    )


def graph(
    title: str,
    description: str,
    unit: str,
    lines: Mapping[str, str],
    width: int = 8,
    stacked: bool = False,
    colours: Mapping[str, str] | None = None,
    *,
    empty: str,
    height: int = 8,
) -> timeseries.Panel:
    """`lines` has an expression for each legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel = (
        titled(timeseries.Panel(), title, description, empty, width, height)
        .unit(unit)
        .min(0)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions()
            .mode(style.TooltipDisplayMode.MULTI)
            .sort(style.SortOrder.DESCENDING)
        )
    )
    for number, (name, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, number).range().legend_format(name))
    if unit in _LEAST_SCALES:
        panel.axis_soft_max(_LEAST_SCALES[unit])
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(50)
    for name, colour in (colours or {}).items():
        fixed = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_name(name, [fixed])
    return panel


def device_timeline(selector: str, legend: str) -> statetimeline.Panel:
    """Each device's state over time. A timeline wants one number for each, so states get codes."""
    # Prometheus sorts series by their labels in the order of the names, and `by_host` comes
    # before `device`. In it node2 is node02, which comes before node10.
    coded = rewritten(state_codes(selector, "host, device"), "by_host", "$1", "host")
    coded = rewritten(coded, "by_host", "${1}0$2", "host", "(.*[^0-9])([0-9])")
    names = {
        str(code): model.ValueMappingResult(state, STATE_COLOURS[state])
        for code, state in enumerate(STATES)
    }
    description = "What each device was doing. A gap means that its exporter was not reporting."
    return (
        titled(statetimeline.Panel(), "Device states", description, NOT_REPORTED, 24, 12)
        .with_target(query(coded).range().legend_format(legend))
        .mappings([model.ValueMap(names)])
        # Under the default scheme, Grafana would merge states by threshold instead.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED))
        .merge_values(True)
        .show_value(style.VisibilityMode.AUTO)
        .per_page(16)
    )
