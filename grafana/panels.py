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

STATE_COLOURS = {
    "free": "green",
    "leased": "blue",
    "busy": "yellow",
    "drained": "purple",
    "unhealthy": "red",
    "kept": "light-orange",
}
_Panel = TypeVar("_Panel", stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)


def titled(panel: _Panel, title: str, description: str, width: int, height: int) -> _Panel:
    panel.title(title).description(description).datasource(DATASOURCE)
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


def count(title: str, description: str, expression: str, colour: str, width: int = 3) -> stat.Panel:
    """One number, as of now. It has its colour only when above zero."""
    return (
        titled(stat.Panel(), title, description, width, 4)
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
) -> timeseries.Panel:
    """`lines` has an expression for each legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel = (
        titled(timeseries.Panel(), title, description, width, 8)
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
    if unit == "percentunit":
        panel.axis_soft_max(1)
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(50)
    for name, colour in (colours or {}).items():
        fixed = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_name(name, [fixed])
    return panel


def device_states(selector: str) -> str:
    """One series for each device, whose label `state` is `kept` for a kept one.

    The exporter calls a kept device free. That of release 0.1 has no `admit_device_kept`.
    """
    kept = f'label_replace(admit_device_kept{{{selector}}} == 1, "state", "kept", "", "")'
    return f"({kept} or on (host, uuid) admit_device_state{{{selector}}} == 1)"


def devices_in(state: str, selector: str) -> str:
    """1 for each device in this state, where a kept one is not free."""
    kept = f"admit_device_kept{{{selector}}} == 1"
    found = f'admit_device_state{{{selector},state="{state}"}} == 1'
    special = {"kept": kept, "free": f"{found} unless on (host, uuid) {kept}"}
    return f"({special.get(state, found)})"


def device_timeline(selector: str, legend: str) -> statetimeline.Panel:
    """Each device's state over time. A timeline wants one number for each, so states get codes."""
    codes = dict(enumerate(STATE_COLOURS.items()))
    coded = " or ".join(
        f"{devices_in(state, selector)} * {code}" for code, (state, _) in codes.items()
    )
    names = {str(code): model.ValueMappingResult(*look) for code, look in codes.items()}
    description = "What each device was doing. A gap means that its exporter was not reporting."
    return (
        titled(statetimeline.Panel(), "Device states", description, 24, 12)
        .with_target(query(f"max by (host, device) ({coded})").range().legend_format(legend))
        .mappings([model.ValueMap(names)])
        # Under the default scheme, Grafana would merge states by threshold instead.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED))
        .merge_values(True)
        .show_value(style.VisibilityMode.AUTO)
        .per_page(32)
    )
