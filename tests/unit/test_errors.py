"""An error's cause and fix are data, and its text is one line made of the two."""

import pickle

import pytest

import admit
from admit.model.request import parse_request
from admit.planner.selection import eligible
from support.plain import gpu


def test_a_semicolon_in_a_users_text_does_not_cut_the_cause():
    with pytest.raises(admit.Impossible) as caught:
        eligible(parse_request(model="a; b"), [gpu(0)], "node1")
    assert caught.value.cause == "no device is a 'a; b'"
    assert str(caught.value) == f"{caught.value.cause}; {caught.value.fix}"


@pytest.mark.parametrize("arguments", [(), ("the cause",), ("the cause", "the fix")])
def test_an_error_crosses_between_processes_whole(arguments):
    error = admit.Unavailable(*arguments)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.cause, copy.fix) == ("; ".join(arguments), error.cause, error.fix)
