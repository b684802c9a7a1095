"""`admit results --by`: groups of trials, as a table, CSV or JSON."""

from collections.abc import Sequence
from typing import Any

from admit.cli.render import sheet
from admit.cli.render.results import Layout, about, code_cell, headline
from admit.cli.render.watching import print_json
from admit.model.code import some_of
from admit.sweep.averages import Averages, Figure, Group
from admit.sweep.status import SweepStatus
from admit.util.speech import say
from admit.util.text import counted, printable


def print_averages(sweeps: Sequence[SweepStatus], averages: Averages, layout: Layout) -> None:
    versions = {code_cell(group.code) for group in averages.groups if group.trials}
    own = ["n", "left_out", *["code"] * (len(versions) > 1)]
    by = {key: f"values.{key}" if key in own else key for key in averages.by}
    results = {k: f"result.{k}" if k in (*own, *by.values()) else k for k in averages.columns}
    rows = [_row(group, by, results) for group in averages.groups]
    columns = [*by.values(), *own, *results.values()]
    order = sheet.order_by(layout.sort, columns, rows)
    rows, groups = [rows[i] for i in order], [averages.groups[i] for i in order]
    if layout.form == "json":
        left_out = averages.left_out.total()
        print_json(lambda: {**about(sweeps), "groups": groups, "left_out": left_out}, 0)
    elif layout.form == "csv":
        parts = [(key, part) for key in results for part in ("mean", "sd", "n")]
        for row, group in zip(rows, groups, strict=True):
            row |= {f"{key}.{part}": getattr(group.result[key], part) for key, part in parts}
        sheet.print_csv([*by.values(), *own, *map(".".join, parts)], rows)
    else:
        print(*map(headline, sweeps), sep="\n")
        over = f" over {some_of(averages.over)}" if averages.over else ""
        print(f"mean +/- sample deviation{over}")
        for row, group in zip(rows, groups, strict=True):
            row |= {results[k]: _in_words(f, group.trials) for k, f in group.result.items()}
        first = [*by.values(), *own, *sheet.sorted_by(layout.sort, columns)]
        if not any(group.left_out for group in groups):
            columns.remove("left_out")
        sheet.print_table(columns, rows, by_importance=first, uncut=results.values())
    _say_what_is_missing(averages)


def _row(group: Group, by: dict[str, str], results: dict[str, str]) -> dict[str, Any]:
    code = code_cell(group.code) if group.trials else None
    return {
        "n": group.trials,
        "left_out": group.left_out,
        "code": code,
        **{by[key]: value for key, value in group.values.items()},
        **{results[key]: figure.mean for key, figure in group.result.items()},
    }


def _in_words(figure: Figure, trials: int) -> str | None:
    if figure.mean is None:
        return None
    deviation = "" if figure.sd is None else f" +/- {figure.sd:.2g}"
    mean = f"{figure.mean:.0f}" if 1e4 <= abs(figure.mean) < 1e12 else f"{figure.mean:.5g}"
    return f"{mean}{deviation}{f' (n={figure.n})' * (figure.n != trials)}"


def _say_what_is_missing(averages: Averages) -> None:
    if left_out := averages.left_out:
        causes = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        say(f"left out {counted(left_out.total(), 'trial')}: {causes}")
    if not_numbers := averages.not_numbers:
        columns = some_of([f"{key} in {counted(n, 'trial')}" for key, n in not_numbers.items()])
        say(printable(f"left out what is no number, such as NaN: {columns}; see it without --by"))
