import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit import BadRequest
from admit.model.request import MAX_DEVICES, parse_count, parse_device_list, parse_request


@pytest.mark.parametrize(
    ("typed", "counts"),
    [(2, (2, 2)), (" 1 - 4 ", (1, 4)), ("ALL", (None, None)), ("1-all", (1, None))],
)
def test_counts(typed, counts):
    assert parse_count(typed) == counts


@pytest.mark.parametrize("typed", [0, -1, "4-1", "all-1", "1.5", "", 1025, True])
def test_bad_counts(typed):
    with pytest.raises(BadRequest, match="write 2, 1-4, all or 1-all"):
        parse_count(typed)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("0, 2 - 3,", ("0", "2", "3")),
        ("3 1\r\n3", ("3", "1")),
        ([1, "04"], ("1", "4")),
        (0, ("0",)),
        ("2:1", ("2:1",)),
        ("gpu-8A3F,mig-77", ("GPU-8a3f", "MIG-77")),
    ],
)
def test_device_lists_keep_their_order(typed, names):
    assert parse_device_list(typed) == names


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 4))), st.sampled_from([",", ", ", " "])
)
def test_ranges_are_spelled_out(spans, separator):
    typed = separator.join(f"{first}-{first + more}" for first, more in spans)
    expected = [str(n) for first, more in spans for n in range(first, first + more + 1)]
    assert parse_device_list(typed) == tuple(dict.fromkeys(expected))


@given(st.text("0123456789,-: GPUMIGaf/\n") | st.text())
def test_any_device_list_is_refused_or_reads_the_same_again(text):
    with contextlib.suppress(BadRequest):
        names = parse_device_list(text)
        assert len(names) <= MAX_DEVICES
        assert parse_device_list(names) == names


@pytest.mark.parametrize(
    ("typed", "meant"), [(None, False), (True, True), (0, False), ("true", True), ("False", False)]
)
def test_preemptible_is_true_or_false(typed, meant):
    assert parse_request(preemptible=typed).preemptible is meant


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"devices": "0-9999"}, "devices: that is more than 1024"),
        ({"devices": " "}, "devices: the list is empty"),
        ({"devices": "cuda:0"}, "is not a device"),
        ({"exclude": "3-1"}, "is not a device"),
        ({"mig": "small"}, "1g.10gb"),
        ({"min_mem": "50%"}, "not the size of a card"),
        ({"share": "0G"}, "a share of nothing"),
        ({"priority": "hihg"}, "did you mean high"),
        ({"time_limit": 0}, "at once"),
        ({"name": "x" * 201}, "at most 200"),
        ({"preemptible": "maybe"}, "preemptible: .*true"),
        ({"max_wiat": 1}, "did you mean max_wait"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(BadRequest, match=complaint):
        parse_request(**options)
