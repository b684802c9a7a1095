"""Tables: a row for each set of labels, and a column for each expression."""

import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import common
from grafana_foundation_sdk.builders import table as builder
from grafana_foundation_sdk.models.dashboard import (
    DashboardRangeMapOptions,
    DataTransformerConfig,
    DynamicConfigValue,
    RangeMap,
    ValueMap,
    ValueMappingResult,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.panels import STATE_COLOURS, query, steps, titled

_HEADINGS = {"name": "Job", "device": "GPU", "devices": "GPUs"}
_KEPT = "${datasource:queryparam}&${__url_time_range}"
_LINKS = {
    "host": f"/d/admit-host?var-host=${{__value.text:percentencode}}&{_KEPT}",
    "user": f"/d/admit-fleet?var-user=${{__value.text:percentencode}}&{_KEPT}",
    "sweep": f"/d/admit-sweeps?var-sweep=${{__value.text:percentencode}}&{_KEPT}",
}
RATIO = "percentunit"
DURATION = "dtdurations"
MOMENT = "time:ddd D MMM HH:mm"
"""Of milliseconds since 1970, shown in the dashboard's time zone."""

# Widths are in pixels. Grafana's default, 150 for each column, would hide some on a laptop.
# Columns of text have at least these, and share out the room that is left in equal parts.
_TEXT_WIDTHS = {
    "host": 110,
    "user": 95,
    "name": 125,
    "sweep": 125,
    "model": 200,
    "holder": 240,
    "problem": 135,
    "reason": 95,
    "owner": 80,
}
_FIXED_WIDTHS = {"device": 65, "state": 90, "kind": 105, "devices": 65, "guests": 100}
_UNIT_WIDTHS = {DURATION: 180, MOMENT: 135, "bytes": 80, "s": 85}
_GAUGE_WIDTH, _NUMBER_WIDTH = 130, 65
_LETTER_WIDTH, _PADDING, _SORT_ARROW = 8, 16, 18


@dataclass(frozen=True)
class Column:
    heading: str
    expression: str
    """It must have the table's labels. Series that differ in other labels are combined."""
    unit: str = "none"
    combine: str = "max"
    decimals: int | None = None
    red_from: float | None = None
    words: Sequence[tuple[str, str]] = ()
    """The text and the colour that stand for each of the values 0, 1, 2 and so on."""
    colours_row: bool = False
    """Whether those colours go behind the whole row."""
    is_narrow: bool = False
    """Whether a ratio is shown as a figure alone."""

    @property
    def is_gauge(self) -> bool:
        return self.unit == RATIO and self.red_from is None and not self.is_narrow

    def width(self, is_sorted: bool) -> int:
        heading = len(self.heading) * _LETTER_WIDTH + _PADDING + _SORT_ARROW * is_sorted
        words = (len(text) * _LETTER_WIDTH + _PADDING for text, _ in self.words)
        cells = _GAUGE_WIDTH if self.is_gauge else _UNIT_WIDTHS.get(self.unit, _NUMBER_WIDTH)
        return max(heading, cells, *words)


def table(
    title: str,
    description: str,
    labels: str,
    columns: Sequence[Column] = (),
    *,
    empty: str,
    rows: str | None = None,
    notes: Mapping[str, str] | None = None,
    widest: str = "",
    unseen: str = "",
    order: Sequence[str] = (),
    largest_first: Sequence[str] = (),
    smallest_first: Sequence[str] = (),
    width: int = 12,
    height: int = 8,
) -> builder.Panel:
    """A table with a row for each set of `labels` and `unseen` labels.

    `rows` is an expression for rows that are wanted even if no column has a value. `notes` has an
    expression for each further label that some rows have. The label `widest` gets all the spare
    room. `order` lists the headings, if the labels are not to come first.
    """
    notes = notes or {}
    by, shown = ", ".join([*labels.split(), *unseen.split()]), [*labels.split(), *notes]
    expressions = [f"{column.combine} by ({by}) ({column.expression})" for column in columns]
    expressions += [f"group by ({by}) ({rows})"] if rows else []
    expressions += [f"group by ({by}, {label}) ({found})" for label, found in notes.items()]
    fields = [f"Value #{letter}" for letter in string.ascii_uppercase[: len(expressions)]]
    headings = {label: _HEADINGS.get(label, label.capitalize()) for label in shown}
    headings |= {field: column.heading for field, column in zip(fields, columns, strict=False)}
    hidden = dict.fromkeys(("Time", *unseen.split(), *fields[len(columns) :]), True)
    # The value of a lone query has no letter in its name.
    if columns and not rows:
        headings["Value"] = columns[0].heading
    else:
        hidden["Value"] = True

    panel = titled(builder.Panel(), title, description, empty, width, height)
    for number, expression in enumerate(expressions):
        panel.with_target(query(expression, number).instant().format(PromQueryFormat.TABLE))
    order = order or list(headings.values())
    places = {field: order.index(heading) for field, heading in headings.items()}
    arranged = {"excludeByName": hidden, "indexByName": places, "renameByName": headings}
    panel.with_transformation(DataTransformerConfig("merge", options={}))
    panel.with_transformation(DataTransformerConfig("organize", options=arranged))
    sorted_on = [
        *largest_first,
        *smallest_first,
        *(headings[label] for label in labels.split()[:2]),
    ]
    sort = common.TableSortByFieldState
    panel.sort_by([sort().display_name(name).desc(name in largest_first) for name in sorted_on])
    for label in shown:
        stretches = label == widest if widest else label in _TEXT_WIDTHS
        panel.override_by_name(headings[label], list(_label_looks(label, stretches)))
    for column in columns:
        # An empty table has no labels, and its text would be squeezed into one narrow column.
        stretches = len(columns) == 1 and column.unit != DURATION
        size = _width(column.width(is_sorted=column.heading in sorted_on), stretches)
        panel.override_by_name(column.heading, [size, *_column_looks(column)])
    return panel


def _width(pixels: int, stretches: bool) -> DynamicConfigValue:
    return DynamicConfigValue("custom.minWidth" if stretches else "custom.width", pixels)


def _label_looks(label: str, stretches: bool) -> Iterator[DynamicConfigValue]:
    # Or else an empty cell has the empty panel's text. A dash would be a link to nothing.
    yield DynamicConfigValue("noValue", "" if label in _LINKS else "-")
    yield _width((_FIXED_WIDTHS | _TEXT_WIDTHS)[label], stretches)
    if label in _TEXT_WIDTHS:
        yield DynamicConfigValue("custom.filterable", True)
        yield DynamicConfigValue("custom.inspect", True)  # shows the whole of a long text
    if label in _LINKS:
        yield DynamicConfigValue("links", [{"title": f"Show this {label}", "url": _LINKS[label]}])
    if label == "state":
        colours = {state: ValueMappingResult(color=c) for state, c in STATE_COLOURS.items()}
        yield DynamicConfigValue("mappings", [ValueMap(colours)])
        yield DynamicConfigValue("custom.cellOptions", {"type": "color-text"})


def _column_looks(column: Column) -> Iterator[DynamicConfigValue]:
    yield DynamicConfigValue("unit", column.unit)
    yield DynamicConfigValue("noValue", "-")
    if column.unit == DURATION:
        # One decimal means two units, as in "1 hour, 59 minutes". Milliseconds would be noise.
        yield DynamicConfigValue("decimals", 1)
        brief = DashboardRangeMapOptions(0, 59.999, ValueMappingResult("under a minute"))
        yield DynamicConfigValue("mappings", [RangeMap(brief)])
    elif column.decimals is not None or column.unit == RATIO:
        yield DynamicConfigValue("decimals", column.decimals or 0)
    if column.words:
        words = {str(code): ValueMappingResult(*look) for code, look in enumerate(column.words)}
        behind = {"type": "color-background", "mode": "basic", "applyToRow": True}
        yield DynamicConfigValue("mappings", [ValueMap(words)])
        yield DynamicConfigValue("thresholds", steps("transparent").build())
        yield DynamicConfigValue("custom.align", "left")
        yield DynamicConfigValue(
            "custom.cellOptions", behind if column.colours_row else {"type": "color-text"}
        )
    elif column.red_from is not None:
        yield DynamicConfigValue("thresholds", steps("text", (column.red_from, "red")).build())
        yield DynamicConfigValue("custom.cellOptions", {"type": "color-text"})
    elif column.is_gauge:
        yield DynamicConfigValue("min", 0)
        yield DynamicConfigValue("max", 1)
        yield DynamicConfigValue("thresholds", steps("blue").build())
        gauge = {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
        yield DynamicConfigValue("custom.cellOptions", gauge)
