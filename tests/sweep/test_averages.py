"""`admit results --by` and `--columns`, several sweeps, and a table that fits."""

import csv
import io
import json

import pexpect
import pytest
from rich.cells import cell_len
from rich.text import Text

from admit.cli.render.sheet import Table
from admit.errors import BadRequest
from admit.model.code import Code
from admit.sweep.averages import Figure, average
from admit.sweep.results import TrialResult

OLD, NEW = Code("0" * 16), Code("1" * 16)


def trial(result, lr="1", state="done", code=OLD, **more):
    return TrialResult(0, "s", {"lr": lr, **more}, state, result, code=code)


def test_a_mean_has_the_sample_deviation_and_counts_only_what_is_done():
    losses = ({"eval": {"loss": loss}} for loss in (2, "4", 6.0, "NaN", True))
    trials = [trial(result, seed=str(seed)) for seed, result in enumerate(losses)]
    trials += [trial({"eval": {"loss": 99}}, state=state) for state in ("failed", "running")]
    trials += [trial(None), trial(None, "2", "pending", None), trial({"eval": {"loss": 1}}, "3")]
    found = average(trials, ["LR"], [])
    assert [(g.values, g.result["eval.loss"], g.trials, g.left_out) for g in found.groups] == [
        ({"lr": "1"}, Figure(4, 2, 3), 5, 3),
        ({"lr": "2"}, Figure(None, None, 0), 0, 1),
        ({"lr": "3"}, Figure(1, None, 1), 1, 0),
    ]
    assert found.left_out == {"failed": 1, "running": 1, "pending": 1, "with no result": 1}
    assert (found.not_numbers, found.over) == ({"eval.loss": 2}, ["seed"])


def test_each_column_has_figures_of_its_own():
    (group,) = average([trial({"a": 1, "b": 10}), trial({"a": 1})], ["lr"], []).groups
    assert group.result == {"a": Figure(1, 0, 2), "b": Figure(10, None, 1)}


def test_versions_of_the_code_are_never_averaged_together():
    edited, committed = Code(OLD.id, changed=("model.py",)), Code(OLD.id, commit="abc")
    codes = OLD, NEW, edited, None, committed
    trials = [trial({"loss": loss}, code=code) for loss, code in enumerate(codes)]
    groups = average([*trials, trial(None, state="failed", code=NEW)], ["lr"], []).groups
    assert [(g.code, g.result["loss"].mean, g.left_out) for g in groups] == [
        (OLD, 2, 0),
        (NEW, 1, 1),
        (edited, 2, 0),
        (None, 3, 0),
    ]


def test_trials_with_no_values_are_grouped_by_a_result():
    results = [{"model": "a", "loss": 1e308}, {"model": "a", "loss": 1e308}, None]
    trials = [TrialResult(0, "s", {}, "done", result) for result in results]
    (group,) = average(trials, ["model"], []).groups
    assert (group.values, group.result) == ({"model": "a"}, {"loss": Figure(1e308, 0, 2)})


@pytest.mark.parametrize(
    ("result", "by", "columns", "complaint"),
    [
        ({"loss": 1}, "lrr", [], "--by: there is no column 'lrr'; did you mean lr"),
        ({"loss": 1}, " ,", [], "--by: the list is empty"),
        ({"loss": 1}, "lr", ["los"], "--columns: there is no column 'los'; did you mean loss"),
        ({"loss": 1, "to": "a.pt"}, "lr", ["to"], "'to' has no mean, since it is 'a.pt'"),
        ({"to": "a.pt"}, "lr", [], "no result is a number: to; have each trial write"),
        (None, "lr", [], "there is no result; have each trial write"),
    ],
)
def test_what_has_no_mean_is_refused(result, by, columns, complaint):
    with pytest.raises(BadRequest, match=complaint):
        average([trial(result)], [by], columns)


@pytest.mark.parametrize("width", [12, 30, 60, 200])
def test_a_table_fits_and_names_what_it_leaves_out(width):
    rows = [{"trial": 7, "path": "/数据" * 30 + "/best.pt", "loss": 0.123456, "note": "x" * 30}]
    table = Table(list(rows[0]), rows, ["path"], ["trial", "loss"], ())
    lines = ["".join(text for text, _ in line) for line in table.lines(width)]
    assert max(map(cell_len, lines)) <= width
    assert ("0.123456" in lines[1], "best.pt" in lines[1]) == (width > 12, width > 30)
    assert ("no room for" in " ".join(lines)) == (width < 60)


def test_several_sweeps_are_shown_and_averaged_together(host):
    wide = ", ".join(f'"metric_{number}": 0.123456' for number in range(20))
    script = (
        f"""test "$3" = "$ADMIT_PORT" && echo '{{"loss": '$1$2', {wide}}}' > "$ADMIT_RESULT" """
    )
    command = "--", "sh", "-c", script, "sh", "{lr}", "{seed}", "{port}"
    host.admit("sweep", "--name", "a", "--grid", "lr=1,2", "--grid", "seed=0,2", *command)
    host.admit("sweep", "--name", "b", "--grid", "lr=1", "--grid", "seed=4", *command)

    def shown(*flags):
        return host.admit("results", "a", "b", *flags, "--columns", "loss").out

    groups = json.loads(shown("--by", "lr", "--sort", "-loss", "--json"))["groups"]
    assert [group["values"] for group in groups] == [{"lr": "2"}, {"lr": "1"}]
    assert groups[1]["result"] == {"loss": {"mean": 12, "sd": 2, "n": 3}}
    assert shown("--by", "lr").splitlines()[2:5] == [
        "mean +/- sample deviation over sweep, seed",
        "lr  n  loss",
        " 1  3  12 +/- 2",
    ]
    rows = list(csv.DictReader(io.StringIO(shown("--by", "sweep,lr", "--csv"))))
    assert [(row["sweep"], row["loss.mean"]) for row in rows][1:] == [("a", "21.0"), ("b", "14.0")]
    assert shown("--csv").splitlines()[::5] == ["sweep,trial,lr,seed,loss,state", "b,0,1,4,14,done"]
    last = json.loads(shown("--json"))["trials"][-1]
    assert (last["sweep"], last["result"]) == ("b", {"loss": 14})

    options = {"env": host.env | {"NO_COLOR": "1"}, "cwd": host.folder, "encoding": "utf-8"}
    terminal = pexpect.spawn("admit results a --sort metric_19", dimensions=(24, 60), **options)
    _, *table = Text.from_ansi(terminal.read().replace("\r", "")).plain.splitlines()
    assert max(map(len, table)) <= 60
    assert table[0].split() == [
        "trial",
        "lr",
        "seed",
        "loss",
        "metric_0",
        "metric_1",
        "metric_19",
        "state",
    ]
    assert table[5].startswith("no room for metric_2, ")
