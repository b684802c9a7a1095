"""A report as tables, JSON or CSV."""

import csv
import dataclasses
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType

from admit.cli.render.columns import Columns, Lines
from admit.cli.render.tables import cell, new_table, show
from admit.model.history import AuditEvent
from admit.util.moments import format_iso
from admit.util.text import spreadsheet_text
from admit.util.units import format_duration
from admit.views.report import LeaseRow, Report

_LATEST_EVENTS = 5
_LATEST_LEASES = 10_000
# A row's figures and its endings. Spreadsheets go by position, so a new column goes last.
_CSV_COLUMNS = (
    *("leases", "leased_gpu_hours", "measured_gpu_hours", "active_gpu_hours"),
    *("median_wait_seconds", "max_wait_seconds"),
    *("running", "finished", "failed", "released", "cancelled", "time_limit", "idle"),
    *("died", "expired", "preempted", "preemptible_gpu_hours"),
)


def print_json(report: Report, leases: bool) -> None:
    shown = dataclasses.asdict(dataclasses.replace(report, leases=[]))
    if leases:
        shown["leases"] = [lease._asdict() for lease in report.leases]
    else:
        del shown["leases"]
    json.dump(shown, sys.stdout, indent=2)  # piece by piece, since it can be very long
    print()


def print_csv(report: Report, events: bool, leases: bool) -> None:
    lines = _event_lines if events else _lease_lines if leases else _usage_lines
    cells = (map(_csv_cell, line) for line in lines(report))
    csv.writer(sys.stdout, lineterminator="\n").writerows(cells)


def history_note(report: Report) -> str:
    assert report.history_begins is not None
    begins = _minute(report.history_begins)
    return f"history begins {begins}; nothing that ended before then is counted"


def _event_lines(report: Report) -> Iterator[Iterable[object]]:
    yield "time", "user", "action", "detail"
    for event in report.events:
        yield format_iso(event.time), event.user, event.action, event.detail


def _lease_lines(report: Report) -> Iterator[Iterable[object]]:
    yield LeaseRow._fields
    for lease in report.leases:
        ended_at = None if lease.ended_at is None else format_iso(lease.ended_at)
        times = {"started_at": format_iso(lease.started_at), "ended_at": ended_at}
        yield (lease._asdict() | times).values()


def _usage_lines(report: Report) -> Iterator[Iterable[object]]:
    columns = list(dict.fromkeys([*_CSV_COLUMNS, *report.total.endings]))
    yield *report.by.split(","), *columns
    for row in report.rows:
        values = row.endings | vars(row)
        yield *row.keys.values(), *(values.get(column, 0) for column in columns)


def _csv_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, bool):
        return json.dumps(value)
    return spreadsheet_text(value) if isinstance(value, str) else value


def print_tables(report: Report, events: bool, leases: bool) -> None:
    period = f"since {_minute(report.since)}"
    if time.time() - report.until > 60:
        period += f" until {_minute(report.until)}"
    parts: list[RenderableType]
    if events:
        parts = [_events(report.events) if report.events else cell(f"no events {period}")]
    elif not report.rows:
        parts = [cell(f"no leases {period}")]
    elif leases:
        parts = [cell(f"Leases, with their GPU-hours {period}"), _leases(report.leases)]
        if (earlier := len(report.leases) - _LATEST_LEASES) > 0:
            parts.append(cell(f"and {earlier:,} earlier; --csv and --json list all"))
    else:
        parts = [cell(f"GPU-hours {period}"), _usage(report)]
    if report.lacks_its_start:
        parts.append(cell(history_note(report)))
    if report.events and not (events or leases):
        parts += ["", _events(report.events[-_LATEST_EVENTS:])]
        if (earlier := len(report.events) - _LATEST_EVENTS) > 0:
            parts.append(cell(f"and {earlier} earlier; --events lists all"))
    show(lambda: Group(*parts))


def _leases(leases: Sequence[LeaseRow]) -> RenderableType:
    figures = "GPUS", "LEASED", "ACTIVE", "WAIT"
    headings = "ID", "USER", "PROJECT", "HOST", "STARTED", *figures, "ENDING", "NAME"
    latest = leases[-_LATEST_LEASES:]
    spare = "WAIT", "ACTIVE", "GPUS", "HOST", "ID"
    table = Columns(*headings, right=figures, spare=spare)
    for lease in latest:
        active, wait = lease.active_gpu_hours, lease.wait_seconds
        texts = (
            *(lease.id, lease.user, lease.project or "-", lease.host, _minute(lease.started_at)),
            *(f"{lease.gpus:.3g}", f"{lease.leased_gpu_hours:.2f}"),
            "-" if active is None else f"{active:.2f}",
            "-" if wait is None else format_duration(round(wait)),
            lease.ending,
        )
        table.add([(text, "") for text in texts], [[(lease.name or "-", "")]])
    return Lines(table.lines)


def _usage(report: Report) -> RenderableType:
    any_preemptible = report.total.preemptible_gpu_hours > 0
    figures = "LEASES", "LEASED", *["PREEMPTIBLE"] * any_preemptible, "ACTIVE", "WAIT", "LONGEST"
    by, ended = report.by.upper().split(","), "HOW THEY ENDED"
    table = new_table(*by, *figures, ended, right=figures, folding=(*by, ended))
    for row in report.rows + [report.total] * (len(report.rows) > 1):
        active = None
        if row.active_gpu_hours is not None:
            ratio = row.active_gpu_hours / row.measured_gpu_hours
            active = f"{row.active_gpu_hours:.2f} ({ratio:.0%})"
        waits = (row.median_wait_seconds, row.max_wait_seconds)
        endings = (f"{count} {name}" for name, count in row.endings.items() if count)
        keys = [cell(key or None) for key in row.keys.values()]
        table.add_row(
            *keys or [cell(row.key, "bold"), *[cell("")] * (len(by) - 1)],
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
