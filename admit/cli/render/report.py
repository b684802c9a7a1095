"""A report as tables, JSON or CSV."""

import csv
import dataclasses
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType

from admit.cli.render.columns import Columns
from admit.cli.render.tables import line, show
from admit.model.history import AuditEvent
from admit.model.usage import Usage
from admit.util.host_names import listed
from admit.util.moments import format_iso
from admit.util.text import spreadsheet_text
from admit.util.units import format_duration
from admit.views.lease_rows import LeaseRow
from admit.views.report import GROUP, MONTH, Report

_LATEST_EVENTS = 5
_LATEST_LEASES = 10_000
# A row's figures and its endings. Spreadsheets go by position, so a new column goes last.
_CSV_COLUMNS = (
    *("leases", "leased_gpu_hours", "measured_gpu_hours", "active_gpu_hours"),
    *("median_wait_seconds", "max_wait_seconds"),
    *("running", "finished", "failed", "released", "cancelled", "time_limit", "idle"),
    *("died", "expired", "preempted", "preemptible_gpu_hours"),
)
_CAPACITY_COLUMNS = "capacity_gpu_hours", "capacity_used_ratio", "active_ratio"


def print_json(report: Report, leases: bool) -> None:
    shown = dataclasses.asdict(dataclasses.replace(report, leases=[]))
    if leases:
        shown["leases"] = [lease._asdict() for lease in report.leases]
    else:
        del shown["leases"]
    json.dump(shown, sys.stdout, indent=2, default=vars)  # piece by piece: it can be long
    print()


def print_csv(report: Report, events: bool, leases: bool) -> None:
    lines = _event_lines if events else _lease_lines if leases else _usage_lines
    cells = (map(_csv_cell, row) for row in lines(report))
    csv.writer(sys.stdout, lineterminator="\n").writerows(cells)


def notes(report: Report, is_by_rows: bool) -> Iterator[str]:
    """What the figures lack, and why."""
    if report.history_begins is not None and report.lacks_its_start:
        begins = _minute(report.history_begins)
        yield f"history begins {begins}; nothing that ended before then is counted"
    for since, until in report.history_gaps:
        yield f"history was lost from {_minute(since)} to {_minute(until)}; that time is left out"
    if is_by_rows and _shows_capacity(report) and report.uncounted_hosts:
        yield (
            f"capacity is unknown where the cards of {listed(report.uncounted_hosts)} "
            "had not been counted"
        )


def _event_lines(report: Report) -> Iterator[Iterable[object]]:
    yield "time", "user", "action", "detail"
    for event in report.events:
        yield format_iso(event.time), event.user, event.action, event.detail


def _lease_lines(report: Report) -> Iterator[Iterable[object]]:
    columns = [*(name for name in LeaseRow._fields if name != "usage"), *vars(Usage())]
    yield columns
    for lease in report.leases:
        ended_at = None if lease.ended_at is None else format_iso(lease.ended_at)
        times = {"started_at": format_iso(lease.started_at), "ended_at": ended_at}
        values = lease._asdict() | times | vars(lease.usage)
        yield (values[column] for column in columns)


def _usage_lines(report: Report) -> Iterator[Iterable[object]]:
    capacity = _CAPACITY_COLUMNS * _shows_capacity(report)
    utilization = ["gpu_utilization_ratio"] * (_has_utilization(report) or bool(capacity))
    columns = list(dict.fromkeys([*_CSV_COLUMNS, *utilization, *capacity, *report.total.endings]))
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
        parts = [_events(report.events) if report.events else line(f"no events {period}")]
    elif not report.rows:
        parts = [line(f"no leases {period}")]
    elif leases:
        parts = [line(f"Leases, with their GPU-hours {period}"), _leases(report)]
        if (earlier := len(report.leases) - _LATEST_LEASES) > 0:
            parts.append(line(f"and {earlier:,} earlier; --csv and --json list all"))
    else:
        had = report.total.capacity_gpu_hours
        capacity = f", of the {had:.2f} that the pool had" if had else ""
        parts = [line(f"GPU-hours {period}{capacity}"), _usage(report)]
    parts += map(line, notes(report, is_by_rows=not (events or leases)))
    if report.events and not (events or leases):
        parts += ["", _events(report.events[-_LATEST_EVENTS:])]
        if (earlier := len(report.events) - _LATEST_EVENTS) > 0:
            parts.append(line(f"and {earlier} earlier; --events lists all"))
    show(lambda: Group(*parts))


def _leases(report: Report) -> RenderableType:
    figures = "GPUS", "LEASED", "ACTIVE", *["UTIL"] * _has_utilization(report), "WAIT"
    headings = "ID", "USER", "PROJECT", "HOST", "STARTED", *figures, "ENDING", "NAME"
    table = Columns(*headings, right=figures, spare=("WAIT", "ACTIVE", "GPUS", "HOST", "ID"))
    for lease in report.leases[-_LATEST_LEASES:]:
        active = "-" if lease.active_gpu_hours is None else f"{lease.active_gpu_hours:.2f}"
        table.add_plain(
            *(lease.id, lease.user, lease.project or "-", lease.host, _minute(lease.started_at)),
            *(f"{lease.gpus:.3g}", f"{lease.leased_gpu_hours:.2f}", active),
            *[_percent(lease.usage.gpu_utilization_ratio)] * _has_utilization(report),
            *(_wait(lease.wait_seconds), lease.ending, lease.name or "-"),
        )
    return table


def _usage(report: Report) -> RenderableType:
    any_preemptible, by = report.total.preemptible_gpu_hours > 0, report.by.upper().split(",")
    with_capacity = _shows_capacity(report)
    each_has_its_own = with_capacity and not {"MONTH", "HOST"}.isdisjoint(by)
    capacity = *["CAPACITY"] * each_has_its_own, *["USED"] * with_capacity
    hours = "LEASED", *["PREEMPTIBLE"] * any_preemptible, *capacity, "ACTIVE"
    figures = "LEASES", *hours, *["UTIL"] * _has_utilization(report), "WAIT", "LONGEST"
    table = Columns(*by, *figures, "HOW THEY ENDED", right=figures)
    for row in report.rows + [report.total] * (len(report.rows) > 1):
        active = "-"
        if row.active_gpu_hours is not None:
            active = f"{row.active_gpu_hours:.2f} ({_percent(row.active_ratio)})"
        had = "-" if row.capacity_gpu_hours is None else f"{row.capacity_gpu_hours:.2f}"
        table.add_plain(
            *[key or "-" for key in row.keys.values()] or [row.key, *[""] * (len(by) - 1)],
            *(str(row.leases), f"{row.leased_gpu_hours:.2f}"),
            *[f"{row.preemptible_gpu_hours:.2f}"] * any_preemptible,
            *[had] * each_has_its_own,
            *[_percent(row.capacity_used_ratio)] * with_capacity,
            active,
            *[_percent(row.gpu_utilization_ratio)] * _has_utilization(report),
            *(_wait(row.median_wait_seconds), _wait(row.max_wait_seconds)),
            ", ".join(f"{count} {name}" for name, count in row.endings.items() if count),
        )
    return table


def _events(events: Sequence[AuditEvent]) -> RenderableType:
    table = Columns("WHEN", "WHO", "DID", "WHAT")
    for event in events:
        table.add_plain(_minute(event.time), event.user, event.action, event.detail)
    return table


def _has_utilization(report: Report) -> bool:
    return report.total.gpu_utilization_ratio is not None


def _shows_capacity(report: Report) -> bool:
    """Always by month or by group, so that one year's sheet has the columns of the last."""
    is_known = any(row.capacity_gpu_hours for row in report.rows)
    return is_known or not {MONTH, GROUP}.isdisjoint(report.by.split(","))


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def _wait(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(round(seconds))


def _minute(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
