"""Tables: a row for each set of labels, and a column for each expression."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import common
from grafana_foundation_sdk.builders import table as builder
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    DynamicConfigValue,
    ValueMap,
    ValueMappingResult,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.panels import STATE_COLOURS, query, steps, titled

_HEADINGS = {"name": "Job", "device": "GPU"}
_KEPT = "${datasource:queryparam}&${__url_time_range}"
_LINKS = {
    "host": f"/d/admit-host?var-host=${{__value.text:percentencode}}&{_KEPT}",
    "user": f"/d/admit-fleet?var-user=${{__value.text:percentencode}}&{_KEPT}",
    "sweep": f"/d/admit-sweeps?var-sweep=${{__value.text:percentencode}}&{_KEPT}",
}
RATIO = "percentunit"
DURATION = "dtdurations"


@dataclass(frozen=True)
class Column:
    heading: str
    expression: str
    """It must have the table's labels. Series that differ in other labels are combined."""
    unit: str = "none"
    combine: str = "max"
    decimals: int | None = None
    red_from: float | None = None


def table(
    title: str,
    description: str,
    labels: str,
    columns: Sequence[Column] = (),
    *,
    rows: str | None = None,
    largest_first: str | None = None,
    width: int = 12,
    height: int = 8,
) -> builder.Panel:
    """`rows` is an expression for rows that are wanted even if no column has a value."""
    keys = labels.split()
    by = ", ".join(keys)
    expressions = [f"{column.combine} by ({by}) ({column.expression})" for column in columns]
    fields = [f"Value #{letter}" for letter in string.ascii_uppercase]
    headings = {key: _HEADINGS.get(key, key.capitalize()) for key in keys}
    headings |= {field: column.heading for field, column in zip(fields, columns, strict=False)}
    hidden = {"Time": True}
    if rows:
        expressions.append(f"group by ({by}) ({rows})")
        hidden[fields[len(columns)]] = True
    # The value of a lone query has no letter in its name.
    if columns:
        headings["Value"] = columns[0].heading
    else:
        hidden["Value"] = True

    panel = titled(builder.Panel(), title, description, width, height).filterable(True)
    for number, expression in enumerate(expressions):
        panel.with_target(query(expression, number).instant().format(PromQueryFormat.TABLE))
    order = {field: place for place, field in enumerate(headings)}
    arranged = {"excludeByName": hidden, "indexByName": order, "renameByName": headings}
    panel.with_transformation(DataTransformerConfig("merge", options={}))
    panel.with_transformation(DataTransformerConfig("organize", options=arranged))
    sorted_on = [largest_first] if largest_first else [headings[key] for key in keys[:2]]
    sort = common.TableSortByFieldState
    panel.sort_by([sort().display_name(name).desc(bool(largest_first)) for name in sorted_on])
    for key in keys:
        if looks := list(_label_looks(key)):
            panel.override_by_name(headings[key], looks)
    for column in columns:
        panel.override_by_name(column.heading, list(_column_looks(column)))
    return panel


def _label_looks(key: str) -> Iterator[DynamicConfigValue]:
    if key in _LINKS:
        yield DynamicConfigValue("links", [{"title": f"Show this {key}", "url": _LINKS[key]}])
    if key == "state":
        colours = {state: ValueMappingResult(color=c) for state, c in STATE_COLOURS.items()}
        yield DynamicConfigValue("mappings", [ValueMap(colours)])
        yield DynamicConfigValue("custom.cellOptions", {"type": "color-text"})


def _column_looks(column: Column) -> Iterator[DynamicConfigValue]:
    yield DynamicConfigValue("unit", column.unit)
    yield DynamicConfigValue("noValue", "-")
    if column.decimals is not None:
        yield DynamicConfigValue("decimals", column.decimals)
    if column.red_from is not None:
        yield DynamicConfigValue("thresholds", steps("text", (column.red_from, "red")).build())
        yield DynamicConfigValue("custom.cellOptions", {"type": "color-text"})
    elif column.unit == RATIO:
        yield DynamicConfigValue("min", 0)
        yield DynamicConfigValue("max", 1)
        yield DynamicConfigValue("thresholds", steps("blue").build())
        yield DynamicConfigValue("custom.cellOptions", {"type": "gauge", "mode": "basic"})
