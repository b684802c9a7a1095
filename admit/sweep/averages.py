"""`admit results --by`: each result's mean over the trials that share some values and their code.

The field names of `Group` and `Figure` are the keys of its JSON.
"""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from admit.errors import BadRequest
from admit.model.code import Code, some_of
from admit.model.sweep import DONE
from admit.sweep.cells import as_number, columns_meant, flattened
from admit.sweep.results import TrialResult
from admit.util.records import Record
from admit.util.text import quoted

SWEEP = "sweep"
NO_RESULT, NO_VALUES = "with no result", "whose values are not known"
_WRITE_ONE = 'have each trial write one like {"loss": 0.25} to the file $ADMIT_RESULT'


@dataclass(frozen=True)
class Figure:
    mean: float | None
    sd: float | None
    """The sample deviation, which one trial doesn't have."""
    n: int


@dataclass(frozen=True)
class Group:
    values: Record
    code: Code | None
    result: dict[str, Figure]
    trials: int
    """How many of its trials count."""
    left_out: int


class Averages(NamedTuple):
    by: list[str]
    over: list[str]
    """The other values that differ within a group."""
    columns: list[str]
    groups: list[Group]
    left_out: Counter[str]
    """The trials that don't count, by why not: their state, `NO_RESULT` or `NO_VALUES`."""
    not_numbers: Counter[str]
    """For each column, the trials that count and have something else in it, such as NaN."""


class _Row(NamedTuple):
    trial: TrialResult
    values: Record
    """With its sweep's name."""
    result: Record
    """With what admit has measured."""
    why_left_out: str | None


def average(trials: Sequence[TrialResult], by: Sequence[str], columns: Sequence[str]) -> Averages:
    """`by` and `columns` are as typed. With no `columns`, every result that is a number is taken.

    Only trials that are done count: a failed one's last figures would pass for its final ones.
    """
    rows = list(map(_row, trials))
    values = list(dict.fromkeys(key for row in rows for key in row.values))
    results = list(dict.fromkeys(key for trial in trials for key, _ in flattened(trial.result)))
    # A sweep of whole commands has no values, but its trials can write theirs among the results.
    keys = columns_meant("--by", by, dict.fromkeys([*values, *results]))
    counted = [row for row in rows if not row.why_left_out]
    if columns:
        known = dict.fromkeys([*results, *(key for row in rows for key in row.result)])
        shown = columns_meant("--columns", columns, known)
        for column in shown:
            _require_a_number(column, counted)
    else:
        shown = [key for key in results if key in values or key not in keys]
        shown = [key for key in shown if any(_finite(r.result.get(key)) is not None for r in rows)]
        if not shown and any(trial.state == DONE for trial in trials):
            cause = (
                f"no result is a number: {some_of(results)}" if results else "there is no result"
            )
            raise BadRequest(f"--by: {cause}", _WRITE_ONE)
    grouped = _grouped(rows, keys, set(values))
    return Averages(
        keys,
        [key for key in values if key not in keys and _differs_within(key, grouped)],
        shown,
        [_group(shared, members, shown) for shared, members in grouped],
        Counter(row.why_left_out for row in rows if row.why_left_out),
        Counter(key for row in counted for key in shown if _is_no_number(row.result, key)),
    )


def _row(trial: TrialResult) -> _Row:
    values = {SWEEP: trial.sweep} | (trial.values or {})
    result = {"seconds": trial.seconds} | trial.usage_cells() | dict(flattened(trial.result))
    why = NO_RESULT if trial.result is None else NO_VALUES if trial.values is None else None
    return _Row(trial, values, result, why if trial.state == DONE else trial.state)


def _grouped(
    rows: Sequence[_Row], keys: Sequence[str], values: set[str]
) -> list[tuple[Record, list[_Row]]]:
    """Each group's values and rows, in the order of the trials.

    A trial that is left out goes with the group of its code or, with none, the last of its values.
    """
    by_values: dict[str, tuple[Record, list[_Row]]] = {}
    for row in rows:
        shared = {key: (row.values if key in values else row.result).get(key) for key in keys}
        if not row.why_left_out or any(value is not None for value in shared.values()):
            by_values.setdefault(repr(shared), (shared, []))[1].append(row)
    groups = []
    for shared, members in by_values.values():
        by_code: dict[Hashable, list[_Row]] = {
            _version(row): [] for row in members if not row.why_left_out
        }
        last = next(reversed(by_code.values()), [])
        for row in members:
            by_code.get(_version(row), last).append(row)
        groups += [(shared, some) for some in by_code.values() or [last]]
    return groups


def _version(row: _Row) -> Hashable:
    code = row.trial.code
    return code and (code.id, frozenset(code.changed))


def _group(shared: Record, members: Sequence[_Row], columns: Sequence[str]) -> Group:
    counted = [row for row in members if not row.why_left_out]
    figures = {column: _figure([row.result.get(column) for row in counted]) for column in columns}
    code = counted[0].trial.code if counted else None
    return Group(shared, code, figures, len(counted), len(members) - len(counted))


def _figure(cells: Sequence[Any]) -> Figure:
    numbers = [number for number in map(_finite, cells) if number is not None]
    figure = Figure(statistics.mean(numbers) if numbers else None, None, len(numbers))
    try:
        return replace(figure, sd=statistics.stdev(numbers))
    except (statistics.StatisticsError, OverflowError):
        return figure


def _finite(cell: Any) -> float | None:
    number = None if isinstance(cell, bool) else as_number(cell)
    return number if number is not None and math.isfinite(number) else None


def _is_no_number(result: Record, key: str) -> bool:
    return result.get(key) is not None and _finite(result[key]) is None


def _require_a_number(column: str, rows: Sequence[_Row]) -> None:
    cells = [row.result[column] for row in rows if row.result.get(column) is not None]
    if cells and all(_finite(cell) is None for cell in cells):
        raise BadRequest(
            f"--columns: {quoted(column)} has no mean, since it is {quoted(cells[0])}",
            "name results that are numbers, or leave out --by",
        )


def _differs_within(key: str, groups: Sequence[tuple[Record, list[_Row]]]) -> bool:
    return any(len({row.values.get(key) for row in rows}) > 1 for _, rows in groups)
