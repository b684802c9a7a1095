"""`admit results`: a sweep's trials, or the list of sweeps, as a table, CSV or JSON."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from admit.cli.render import sheet
from admit.cli.render.watching import print_json
from admit.model.sweep import STATES
from admit.sweep.results import TrialResult
from admit.sweep.status import SweepStatus
from admit.sweep.wording import tally
from admit.util.moments import format_iso, format_moment
from admit.util.speech import say
from admit.util.text import printable, quoted
from admit.util.units import format_duration

if TYPE_CHECKING:
    from admit.sweep.listing import ListedSweep

_OF_THE_ATTEMPT = "host", "seconds", "attempt", "exit_status", "started_at"
_OWN_COLUMNS = "state", *_OF_THE_ATTEMPT, "command", "log"
_CODE = "code"
_SWEEP_COLUMNS = ("name", "state", "total", *STATES, "last_run_at", "folder", "command")


def print_trials(
    sweep: SweepStatus, trials: list[TrialResult], sort: str | None, form: str
) -> None:
    versions = list(map(_code_of, trials))
    has_versions, has_values = len(set(versions) - {None}) > 1, any(t.values for t in trials)
    theirs, rows = _spread_out(trials, has_versions)
    if has_versions:
        theirs.append(_CODE)
        rows = [row | {_CODE: version} for row, version in zip(rows, versions, strict=True)]
    columns = ["trial", *theirs, *_OWN_COLUMNS]
    order = sheet.order_by(sort, [*columns, "time"], [r | {"time": r["seconds"]} for r in rows])
    rows = [rows[index] for index in order]
    if form == "json":
        about = {"name": sweep.name, "state": sweep.state, "total": sweep.total}
        ordered = [trials[index] for index in order]
        print_json(lambda: {**about, "counts": sweep.counts, "trials": ordered}, 0)
    elif form == "csv":
        sheet.print_csv(columns, [row | {"started_at": _iso(row["started_at"])} for row in rows])
    else:
        _print_trial_table(sweep, theirs, rows, has_values)


def print_sweeps(sweeps: "list[ListedSweep]", sort: str | None, form: str) -> None:
    rows = [vars(sweep) | sweep.counts for sweep in sweeps]
    order = sheet.order_by(sort, _SWEEP_COLUMNS, rows)
    rows = [rows[index] for index in order]
    if form == "json":
        print_json(lambda: {"sweeps": [sweeps[index] for index in order]}, 0)
    elif form == "csv":
        sheet.print_csv(_SWEEP_COLUMNS, [r | {"last_run_at": _iso(r["last_run_at"])} for r in rows])
    elif rows:
        rows = [row | {"last_run_at": format_moment(row["last_run_at"])} for row in rows]
        columns = [column for column in _SWEEP_COLUMNS if column not in ("pending", "running")]
        sheet.print_table(columns, rows, whole=("name", "folder", "command"))
    else:
        say("you have no sweeps; start one with `admit sweep`")


def _print_trial_table(
    sweep: SweepStatus, theirs: list[str], rows: list[dict[str, Any]], has_values: bool
) -> None:
    folders = {os.path.dirname(row["log"]) for row in rows if row["log"]}
    where = f"; logs are in {min(folders)}" if len(folders) == 1 else ""
    print(printable(f"sweep {quoted(sweep.name)} ({sweep.state}): {tally(sweep.counts)}{where}"))
    for row in rows:
        row["time"] = None if row["seconds"] is None else format_duration(row["seconds"])
        row["log"] = os.path.basename(row["log"]) if row["log"] and where else row["log"]
    # Without values, it is the command that tells trials apart.
    differs = not has_values and len({row["command"] for row in rows}) > 1
    columns = ["trial", *theirs, "state", "host", "time", "log", *["command"] * differs]
    sheet.print_table(columns, rows, whole=("log", "command"))


def _spread_out(
    trials: Sequence[TrialResult], has_versions: bool
) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns of the values and the results, and a row for each trial with all its cells.

    A name that is taken gets `values.` or `result.` before it.
    """
    taken = {"trial", "time", *_OWN_COLUMNS, *[_CODE] * has_versions}
    rows = [{key: getattr(trial, key) for key in ("trial", *_OWN_COLUMNS)} for trial in trials]
    columns: dict[tuple[str, str], str] = {}
    for part in ("values", "result"):
        for trial, row in zip(trials, rows, strict=True):
            for key, value in _flattened(getattr(trial, part) or {}):
                if (part, key) not in columns:
                    column = key
                    while column in taken or not column:
                        column = f"{part}.{column}"
                    taken.add(columns.setdefault((part, key), column))
                row[columns[part, key]] = value
    return list(columns.values()), rows


def _code_of(trial: TrialResult) -> str | None:
    if not trial.attempt:
        return None
    return f"{trial.code.id[:8]}{trial.code.exceptions}" if trial.code else "live"


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _iso(moment: float | None) -> str | None:
    return None if moment is None else format_iso(moment)
