"""A report as tables, JSON or CSV."""

import csv
import dataclasses
import json
import sys
from collections.abc import Sequence
from datetime import datetime

from rich.console import Group, RenderableType

from admit.cli.render.tables import cell, new_table, show
from admit.model.history import AuditEvent
from admit.util.moments import format_iso
from admit.util.text import spreadsheet_text
from admit.util.units import format_duration
from admit.views.report import Report

_LATEST_EVENTS = 5
# A row's figures and its endings. Spreadsheets go by position, so a new column goes last.
_CSV_COLUMNS = (
    *("leases", "leased_gpu_hours", "measured_gpu_hours", "active_gpu_hours"),
    *("median_wait_seconds", "max_wait_seconds"),
    *("running", "finished", "failed", "released", "cancelled", "time_limit", "idle"),
    *("died", "expired", "preempted", "preemptible_gpu_hours"),
)


def print_json(report: Report) -> None:
    print(json.dumps(dataclasses.asdict(report), indent=2))


def print_csv(report: Report, events: bool) -> None:
    lines: list[Sequence[object]]
    if events:
        lines = [("time", "user", "action", "detail")]
        lines += [
            (format_iso(event.time), event.user, event.action, event.detail)
            for event in report.events
        ]
    else:
        columns = list(dict.fromkeys([*_CSV_COLUMNS, *report.total.endings]))
        lines = [(report.by, *columns)]
        for row in report.rows:
            values = row.endings | vars(row)
            lines.append((row.key, *(values.get(column, 0) for column in columns)))
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_cell, line) for line in lines)


def _csv_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    return spreadsheet_text(value) if isinstance(value, str) else value


def print_tables(report: Report, events: bool) -> None:
    since = f"since {_minute(report.since)}"
    parts: list[RenderableType]
    if events:
        parts = [_events(report.events) if report.events else cell(f"no events {since}")]
    else:
        parts = [cell(f"GPU-hours {since}"), _usage(report)] if report.rows else []
        parts = parts or [cell(f"no leases {since}")]
        if report.events:
            parts += ["", _events(report.events[-_LATEST_EVENTS:])]
        if (earlier := len(report.events) - _LATEST_EVENTS) > 0:
            parts.append(cell(f"and {earlier} earlier; --events lists all"))
    show(lambda: Group(*parts))


def _usage(report: Report) -> RenderableType:
    any_preemptible = report.total.preemptible_gpu_hours > 0
    figures = "LEASES", "LEASED", *["PREEMPTIBLE"] * any_preemptible, "ACTIVE", "WAIT", "LONGEST"
    by = report.by.upper()
    table = new_table(by, *figures, "HOW THEY ENDED", right=figures, folding=(by, "HOW THEY ENDED"))
    for row in report.rows + [report.total] * (len(report.rows) > 1):
        active = None
        if row.active_gpu_hours is not None:
            ratio = row.active_gpu_hours / row.measured_gpu_hours
            active = f"{row.active_gpu_hours:.2f} ({ratio:.0%})"
        waits = (row.median_wait_seconds, row.max_wait_seconds)
        endings = (f"{count} {name}" for name, count in row.endings.items() if count)
        table.add_row(
            cell(row.key or None, "bold" * (row is report.total)),
            cell(str(row.leases)),
            cell(f"{row.leased_gpu_hours:.2f}"),
            *[cell(f"{row.preemptible_gpu_hours:.2f}")] * any_preemptible,
            cell(active),
            *(cell(None if wait is None else format_duration(round(wait))) for wait in waits),
            cell(", ".join(endings)),
        )
    return table


def _events(events: Sequence[AuditEvent]) -> RenderableType:
    table = new_table("WHEN", "WHO", "DID", "WHAT", folding=("WHAT",))
    for event in events:
        table.add_row(*map(cell, (_minute(event.time), event.user, event.action, event.detail)))
    return table


def _minute(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
