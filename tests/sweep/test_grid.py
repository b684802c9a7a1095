"""Grids and substitution."""

import itertools
import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.errors import BadRequest
from admit.sweep.definition import SweepInput, define
from admit.sweep.trials.grid import parse_axis
from admit.sweep.trials.placeholders import fill_line, substitute


def values_of(text):
    axis = parse_axis(text)
    return [axis.value(index) for index in range(axis.size)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-3,007,1.0,1_000,True", ["1e-3", "007", "1.0", "1_000", "True"]),
        ("0..2", ["0", "1", "2"]),
        ("-1..1,10", ["-1", "0", "1", "10"]),
        ("008..010", ["008", "009", "010"]),
        ("0..10..5", ["0", "5", "10"]),
        (" a , b c ", ["a", "b c"]),
        (r"a\,b,c\d", ["a,b", r"c\d"]),
        ('[1,2],(3,[4,5]),{"a":1,"b":2}', ["[1,2]", "(3,[4,5])", '{"a":1,"b":2}']),
        (":(,:[", [":(", ":["]),
        ("../data,a..b,k=v", ["../data", "a..b", "k=v"]),
    ],
)
def test_values_are_as_typed(text, expected):
    assert values_of(f"x={text}") == expected


@pytest.mark.parametrize(
    ("grid", "command", "complaint"),
    [
        (["x"], "{x}", "is not NAME=VALUES"),
        (["=1"], "{x}", "is not NAME=VALUES"),
        (["x="], "{x}", "has no values"),
        (["x=1,,2"], "{x}", "has an empty value"),
        (["x=4..0"], "{x}", "is empty"),
        (["x=0..4..0"], "{x}", "is empty"),
        (["x=0.1..0.5"], "{x}", "not a range of whole numbers"),
        (["x=1...3"], "{x}", "not a range of whole numbers"),
        (["trial=1"], "{trial}", "the trial's own number"),
        (["x=1", "x=2"], "{x}", "given twice"),
        (["x=1"], "{x}{y}", "has {y}, which no --grid declares"),
        (["x=1"], "${x}", "--grid x is not used"),
        (["x=0..1000", "y=1..1000"], "{x}{y}", "1,001,000 trials; a sweep may have at most"),
        ([f"x=-{'9' * 18}..{'9' * 18}"], "{x}", "far too many trials"),
    ],
)
def test_a_bad_grid_is_refused(grid, command, complaint):
    with pytest.raises(BadRequest, match=complaint):
        define(SweepInput(["echo", command], grid))


def test_a_million_trials_are_allowed():
    definition = define(SweepInput(["echo", "{x}-{y}"], ["x=1..1000", "y=1..1000"]))
    assert definition.words(999_999) == ["echo", "1000-1000"]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("--lr={opt.lr}/{x}{x}", "--lr=1/22"),
        ("${HOME} ${x} {} {a..z} {a,b} {print $1}", "${HOME} ${x} {} {a..z} {a,b} {print $1}"),
        ('{"a":{"b":{x}}}', '{"a":{"b":2}}'),
        ("{{x}} {{print}}", "{x} {print}"),
    ],
)
def test_only_names_are_substituted(word, expected):
    assert substitute(word, {"opt.lr": "1", "x": "2"}) == expected


def is_literal(value):
    return value == value.strip() and ".." not in value and not value.endswith("\\")


LITERALS = st.text(st.characters(exclude_characters="([{"), min_size=1).filter(is_literal)
SYNTAX = st.text("x0129-.,=\\ ()[]{}$e", max_size=14)


@given(st.lists(LITERALS, min_size=1, max_size=5))
def test_any_values_survive_with_their_commas_escaped(values):
    assert values_of("x=" + ",".join(value.replace(",", r"\,") for value in values)) == values


@given(SYNTAX, SYNTAX)
def test_any_text_is_a_grid_or_a_plain_refusal(values, word):
    try:
        definition = define(SweepInput(["echo", "{x}", word], [f"x={values}"]))
    except BadRequest:
        return
    for trial in (0, definition.total - 1):
        words = definition.words(trial)
        assert len(words) == 3
        assert words[1]
        assert shlex.split(definition.shown(trial)) == words


@given(st.text(), st.text())
def test_a_value_is_never_substituted_again(first, second):
    values = {"a": first + "{b}", "b": second + r"{a}\1"}
    assert substitute("{a}|{b}", values) == f"{values['a']}|{values['b']}"


KEYS = st.text("abc ", max_size=3)


@given(st.recursive(st.integers() | KEYS, lambda inner: st.dictionaries(KEYS, inner, max_size=3)))
def test_json_passes_untouched(data):
    for text in (json.dumps(data), json.dumps(data, separators=(",", ":"))):
        assert substitute(text, {"a": "!"}) == text


@given(st.lists(st.tuples(st.integers(-20, 20), st.integers(1, 4)), min_size=1, max_size=3))
def test_trials_are_every_combination_in_the_order_of_nested_loops(spans):
    ranges = {name: range(low, low + size) for name, (low, size) in zip("abc", spans, strict=False)}
    grid = [f"{name}={numbers[0]}..{numbers[-1]}" for name, numbers in ranges.items()]
    definition = define(SweepInput([f"{{{name}}}" for name in ranges], grid))
    found = [tuple(map(int, definition.words(trial))) for trial in range(definition.total)]
    assert found == list(itertools.product(*ranges.values()))


def test_the_digest_tells_definitions_apart_but_not_spellings():
    def digest(*grid, command="{x}{y}"):
        return define(SweepInput(["echo", command], grid)).digest

    usual = digest("x=1,2", "y=0..3")
    assert digest("x = 1, 2", "y=0..3..1") == usual
    others = digest("y=0..3", "x=1,2"), digest("x=2,1", "y=0..3"), digest("x=1,2", "y=00..03")
    assert len({usual, *others, digest("x=1,2", "y=0..3", command="{y}{x}")}) == 5


def commands(command, *grid, literal=False):
    definition = define(SweepInput(shlex.split(command), grid), literal=literal)
    return list(map(definition.shown, range(definition.total)))


def test_a_word_is_dropped_where_its_optional_value_is_empty():
    assert commands("train --ckpt={c?} {amp?} {{c?}}", "c=,a.pt", "amp=--amp,") == [
        "train --amp '{c?}'",
        "train '{c?}'",
        "train --ckpt=a.pt --amp '{c?}'",
        "train --ckpt=a.pt '{c?}'",
    ]
    assert commands("train -v {c?}", "c=,-q", literal=True) == ["train -v", "train -v -q"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("train --ckpt {c?}", r"would keep '--ckpt' with no value; write --ckpt=\{c\?\}"),
        ("train -c runs/{c?}", r"write -cruns/\{c\?\}"),
        ("sh -c 'train --ckpt={c?}'", "would lose all of 'train"),
        ("{c?}", "every word of the command may be dropped"),
        ("train --ckpt={c?} {c}", "has an empty value"),
        ("train --ckpt={c?} {d?}", "which no --grid declares"),
    ],
)
def test_an_optional_value_that_would_change_the_rest_is_refused(command, complaint):
    with pytest.raises(BadRequest, match=complaint):
        commands(command, "c=,a.pt")


def test_port_is_the_trials_own_unless_a_grid_has_that_name():
    variables = {"ADMIT_PORT": "20001"}
    assert substitute(":{port} ${port} {{port}}", {}, variables) == ":20001 ${port} {port}"
    assert fill_line(":{port} ${port} {{port}}", 0, variables) == ":20001 ${port} {port}"
    assert substitute("{port}", {"port": "80"}, variables) == "80"
