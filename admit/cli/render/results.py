"""`admit results`: sweeps' trials, or the list of sweeps, as a table, CSV or JSON."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from admit.cli.render import sheet
from admit.cli.render.watching import print_json
from admit.model.code import Code
from admit.model.sweep import STATES
from admit.sweep.cells import columns_meant, flattened
from admit.sweep.condition import progress_in_words
from admit.sweep.results import TrialResult
from admit.sweep.status import SweepStatus
from admit.util.moments import format_iso, format_moment
from admit.util.records import Record
from admit.util.speech import say
from admit.util.text import printable, quoted
from admit.util.units import format_duration

if TYPE_CHECKING:
    from admit.sweep.listing import ListedSweep

_OF_THE_ATTEMPT = "host", "seconds", "attempt", "exit_status", "started_at"
_OWN_COLUMNS = "state", *_OF_THE_ATTEMPT, "command", "log"
_SWEEP_COLUMNS = ("name", "state", "total", *STATES, "last_run_at", "folder", "command")


class Layout(NamedTuple):
    """The flags that say what to print, as typed."""

    form: str
    """table, csv or json."""
    sort: str | None
    columns: Sequence[str]


class _Spread:
    """A row for each trial, with a column for each of the values and the results.

    A name that is taken gets `values.` or `result.` before it.
    """

    def __init__(self, trials: Sequence[TrialResult], is_of_several: bool) -> None:
        versions = {trial.attempt and code_cell(trial.code) for trial in trials} - {0}
        self.naming = ["sweep"] * is_of_several + ["trial"]
        self.code = ["code"] * (len(versions) > 1)
        self.rows = [self._own_cells(trial) for trial in trials]
        self.columns = list(self.rows[0])
        self.values = self._spread_out("values", trials)
        self.results = self._spread_out("result", trials)

    def _own_cells(self, trial: TrialResult) -> dict[str, Any]:
        cells = {key: getattr(trial, key) for key in (*self.naming, *_OWN_COLUMNS)}
        cells |= dict.fromkeys(self.code, code_cell(trial.code) if trial.attempt else None)
        return cells | trial.usage_cells() | {"time": trial.seconds}

    def _spread_out(self, part: str, trials: Sequence[TrialResult]) -> dict[str, str]:
        """Add the cells of one part of each trial. Returns each of its keys' columns."""
        columns: dict[str, str] = {}
        taken = set(self.columns)
        for trial, row in zip(trials, self.rows, strict=True):
            for key, value in flattened(getattr(trial, part)):
                if key not in columns:
                    column = key
                    while column in taken or not column:
                        column = f"{part}.{column}"
                    taken.add(columns.setdefault(key, column))
                row[columns[key]] = value
        self.columns += columns.values()
        return columns


def print_trials(sweeps: Sequence[SweepStatus], trials: list[TrialResult], layout: Layout) -> None:
    spread = _Spread(trials, len(sweeps) > 1)
    order = sheet.order_by(layout.sort, spread.columns, spread.rows)
    rows, trials = [spread.rows[i] for i in order], [trials[i] for i in order]
    values, results = list(spread.values.values()), list(spread.results.values())
    if layout.columns:
        results = columns_meant("--columns", layout.columns, spread.columns)
    theirs = [*spread.naming, *values, *results, *spread.code, "state"]
    if layout.form == "json":
        if layout.columns:
            keys = {key for key, column in spread.results.items() if column in results}
            trials = [replace(t, result=t.result and _only(keys, t.result)) for t in trials]
        print_json(lambda: {**about(sweeps), "trials": trials}, 0)
    elif layout.form == "csv":
        rest = [] if layout.columns else [*_OWN_COLUMNS, *trials[0].usage_cells()]
        rows = [row | {"started_at": _iso(row["started_at"])} for row in rows]
        sheet.print_csv(list(dict.fromkeys(theirs + rest)), rows)
    else:
        # Without values, it is the command that tells trials apart.
        differs = ["command"] * (not values and len({row["command"] for row in rows}) > 1)
        varying = [column for column in values if len({row.get(column) for row in rows}) > 1]
        key = sheet.sorted_by(layout.sort, spread.columns)
        first = [*spread.naming, *key, "state", *spread.code, *varying, *differs, *results]
        rest = [] if layout.columns else ["host", "time", "log"]
        columns = list(dict.fromkeys([*theirs, *rest, *key, *differs]))
        _print_headlines(sweeps, trials, rows, with_logs="log" in columns)
        sheet.print_table(columns, list(map(_in_words, rows)), ("log", "command"), first)


def print_sweeps(sweeps: "list[ListedSweep]", layout: Layout) -> None:
    rows = [vars(sweep) | sweep.counts for sweep in sweeps]
    order = sheet.order_by(layout.sort, _SWEEP_COLUMNS, rows)
    rows, columns = [rows[index] for index in order], list(_SWEEP_COLUMNS)
    if layout.columns:
        named = columns_meant("--columns", layout.columns, columns)
        columns = list(dict.fromkeys(["name", *named]))
    if layout.form == "json":
        print_json(lambda: {"sweeps": [sweeps[index] for index in order]}, 0)
    elif layout.form == "csv":
        sheet.print_csv(columns, [r | {"last_run_at": _iso(r["last_run_at"])} for r in rows])
    elif rows:
        rows = [row | {"last_run_at": format_moment(row["last_run_at"])} for row in rows]
        columns = [c for c in columns if layout.columns or c not in ("pending", "running")]
        sheet.print_table(columns, rows, whole=("name", "folder", "command"))
    else:
        say("you have no sweeps; start one with `admit sweep`")


def about(sweeps: Sequence[SweepStatus]) -> Record:
    """The keys of the JSON that describe the sweeps."""
    each = [{key: getattr(s, key) for key in ("name", "state", "total", "counts")} for s in sweeps]
    return each[0] if len(each) == 1 else {"sweeps": each}


def headline(sweep: SweepStatus) -> str:
    state, progress = sweep.state.replace("_", " "), progress_in_words(sweep.state, sweep.counts)
    return printable(f"sweep {quoted(sweep.name)} ({state}): {progress}")


def code_cell(code: Code | None) -> str:
    return f"{code.id[:8]}{code.exceptions}" if code else "live"


def _print_headlines(
    sweeps: Sequence[SweepStatus],
    trials: Sequence[TrialResult],
    rows: Sequence[dict[str, Any]],
    with_logs: bool,
) -> None:
    """Where a sweep's logs share a folder, its headline names that, and its rows no longer do."""
    for sweep in sweeps:
        own = [row for t, row in zip(trials, rows, strict=True) if t.sweep == sweep.name and t.log]
        if with_logs and len(folders := {os.path.dirname(row["log"]) for row in own}) == 1:
            print(f"{headline(sweep)}; logs are in {printable(folders.pop())}")
            for row in own:
                row["log"] = os.path.basename(row["log"])
        else:
            print(headline(sweep))


def _in_words(row: dict[str, Any]) -> dict[str, Any]:
    seconds, started_at = row["seconds"], row["started_at"]
    time = None if seconds is None else format_duration(seconds)
    return row | {"time": time, "started_at": started_at and format_moment(started_at)}


def _only(keys: Collection[str], result: Record, prefix: str = "") -> Record:
    """The part of a result that has these keys, as `flattened` names them."""
    kept = {}
    for key, value in result.items():
        if isinstance(value, dict) and (inner := _only(keys, value, f"{prefix}{key}.")):
            kept[key] = inner
        elif prefix + key in keys:
            kept[key] = value
    return kept


def _iso(moment: float | None) -> str | None:
    return None if moment is None else format_iso(moment)
