"""A subclass of Frozen or Mutable behaves as the dataclass with the same fields does."""

import copy
import dataclasses
import pickle
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.util.data import Frozen, Mutable


class Quick(Frozen):
    name: str
    count: int = 1
    tags: tuple = field(default_factory=tuple)
    password: str = field(default="secret", repr=False)
    seen: float = field(default=0.0, compare=False)

    def __post_init__(self):
        if self.count == 3:
            raise ValueError("not three")


@dataclass(frozen=True)
class Standard:
    name: str
    count: int = 1
    tags: tuple = field(default_factory=tuple)
    password: str = field(default="secret", repr=False)
    seen: float = field(default=0.0, compare=False)

    __post_init__ = Quick.__post_init__


VALUES = st.integers(0, 3)
NAMES = st.sampled_from([*Standard.__dataclass_fields__, "self", "unknown"])
CALLS = st.tuples(st.lists(VALUES, max_size=6), st.dictionaries(NAMES, VALUES, max_size=3))


def outcome(kind, calls):
    try:
        one, other = (kind(*ordered, **named) for ordered, named in calls)
    except (TypeError, ValueError) as error:
        return type(error)
    changed = dataclasses.replace(one, name=other.name)
    shown = repr(one).removeprefix(kind.__name__)
    return list(vars(one).items()), shown, one == other, len({one, other}), changed == one


@given(CALLS, CALLS)
def test_any_two_calls_end_alike(one, other):
    for calls in (one, other), (one, one):
        assert outcome(Quick, calls) == outcome(Standard, calls)


def test_only_the_compared_fields_and_the_class_tell_two_apart():
    class Namesake(Quick):
        pass

    assert len({Quick("a", seen=1), Quick("a", seen=2)}) == 1
    assert Quick("a") not in (Quick("a", password="other"), Namesake("a"), Standard("a"), None)
    assert repr(Quick("a")) == "Quick(name='a', count=1, tags=(), seen=0.0)"


def test_a_mutable_one_changes_shares_no_list_and_has_no_hash():
    class Tally(Mutable):
        total: int = 0
        seen: list = field(default_factory=list)

    tally = Tally()
    tally.total += 1
    tally.seen.append("a")
    assert (tally, Tally()) == (Tally(1, ["a"]), Tally(0, []))
    with pytest.raises(TypeError):
        hash(tally)


def test_a_frozen_one_never_changes_and_can_be_copied():
    data = Quick("a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.count = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del data.name
    assert data == copy.deepcopy(data) == pickle.loads(pickle.dumps(data)) == Quick("a")
