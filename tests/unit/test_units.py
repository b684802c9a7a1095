import contextlib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit import BadRequest
from admit.util.units import (
    GIB,
    MAX_BYTES,
    MAX_SECONDS,
    MIB,
    Size,
    format_duration,
    parse_duration,
    parse_ratio,
    parse_size,
)

SPACE = st.sampled_from(["", " ", "  ", "\t", "\N{NO-BREAK SPACE}"])
NEARLY_VALID = st.text("0123456789.:-% smhdgGMibB\n²٣e") | st.text()


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("90s", 90),
        ("10M", 600),
        (" 1h 30m ", 5400),
        ("1.5 hours", 5400),
        ("2d", 172800),
        ("01:30:00", 5400),
        ("1-00:00:01", 86401),
        ("3-00", 259200),
        ("1-12:00", 129600),
        ("0", 0),
        (2.5, 2.5),
        (timedelta(minutes=1), 60),
    ],
)
def test_durations(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("500M", Size(500 * MIB)),
        ("20gb", Size(20 * GIB)),
        ("1.5 GiB", Size(1536 * MIB)),
        ("5 %", Size(0.05, relative=True)),
        (1024, Size(1024)),
    ],
)
def test_sizes(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize(
    ("parse", "typed", "complaint"),
    [
        (parse_duration, "10", "write 10s, 10m or 10h"),
        (parse_duration, "1:30", "hours or minutes"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "-5s", "not a duration"),
        (parse_duration, "99999d", "out of range"),
        (parse_duration, float("nan"), "out of range"),
        (parse_duration, True, "is a bool"),
        (parse_size, "20", "write 20M or 20G"),
        (parse_size, "1,5G", "not a size"),
        (parse_size, 0.5, "write '50%'"),
        (parse_size, "101%", "out of range"),
        (parse_ratio, "10", "like 10%"),
        (parse_ratio, 10, "out of range"),
    ],
)
def test_a_bad_value_is_told_its_fix(parse, typed, complaint):
    with pytest.raises(BadRequest, match=complaint):
        parse(typed)


@given(st.integers(0, 999), st.integers(0, 59), st.integers(0, 59), SPACE, st.booleans())
def test_every_spelling_of_a_duration_agrees(hours, minutes, seconds, space, shout):
    words = f"{space}{hours}{space}h{space}{minutes}m{seconds}s{space}"
    clock = f"{hours:02}:{minutes:02}:{seconds:02}"
    expected = hours * 3600 + minutes * 60 + seconds
    assert parse_duration(words.upper() if shout else words) == parse_duration(clock) == expected


@given(st.integers(0, 1024), st.sampled_from("KMGTkmgt"), st.sampled_from(["", "B", "iB"]), SPACE)
def test_every_spelling_of_a_size_is_binary(count, unit, ending, space):
    expected = count * 1024 ** ("kmgt".index(unit.lower()) + 1)
    assert parse_size(f"{space}{count}{space}{unit}{ending}{space}") == Size(expected)


@given(st.integers(0, MAX_SECONDS))
def test_a_duration_as_shown_can_be_typed_back(seconds):
    assert seconds * 0.95 <= parse_duration(format_duration(seconds)) <= seconds


@given(NEARLY_VALID)
def test_any_text_is_refused_or_in_range(text):
    with contextlib.suppress(BadRequest):
        assert 0 <= parse_duration(text) <= MAX_SECONDS
    with contextlib.suppress(BadRequest):
        assert 0 <= parse_size(text).amount <= MAX_BYTES
    with contextlib.suppress(BadRequest):
        assert 0 <= parse_ratio(text) <= 1
