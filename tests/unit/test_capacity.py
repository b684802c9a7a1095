"""The pool's capacity. Times are in days, and so are the answers."""

import pytest

from admit.store.cards import Stay
from admit.views.capacity import Capacity, Leased

DAY = 86400


def stay(card, first, last=100, left=0, host="a"):
    return Stay(f"GPU-{card}", host, first * DAY, last * DAY, left * DAY)


def gpu_days(stays, leased=None, gaps=(), span=(0, 100), host=None):
    def seconds(pair):
        return pair[0] * DAY, pair[1] * DAY

    leased = Leased({key: seconds(when) for key, when in (leased or {}).items()})
    capacity = Capacity(stays, leased, list(map(seconds, gaps)))
    hours = capacity.gpu_hours(seconds(span), host)
    return hours and hours / 24


@pytest.mark.parametrize(
    ("stays", "days"),
    [
        pytest.param([], None, id="nothing is counted"),
        pytest.param([stay(0, 0), stay(1, 40, host="b")], 160, id="a host joins"),
        pytest.param([stay(0, 0, last=5)], 100, id="a host is idle or down"),
        pytest.param([stay(0, 0, last=5, left=30)], 30, id="a host is forgotten"),
        pytest.param([stay(0, 0, last=5, left=30), stay(0, 80)], 50, id="and returns"),
        pytest.param([stay(0, 0, last=20), stay(1, 0), stay(2, 20)], 200, id="a card is replaced"),
        pytest.param([stay(0, 0, last=50), stay(0, 51, host="b")], 100, id="a host is renamed"),
    ],
)
def test_as_cards_come_and_go(stays, days):
    assert gpu_days(stays) == days


@pytest.mark.parametrize(
    ("leased", "days", "days_from_50"),
    [
        pytest.param({("a", "GPU-0"): (10, 90), ("a", "GPU-1"): (12, 13)}, 180, 100, id="both"),
        pytest.param({("a", "GPU-0"): (10, 90), ("a", "GPU-1"): (40, 41)}, None, 100, id="late"),
        pytest.param({("a", "GPU-0"): (10, 90)}, None, None, id="one was never leased"),
        pytest.param({("a", "GPU-0"): (79, 90)}, 42, 42, id="counted soon after"),
        pytest.param({("b", "GPU-9"): (10, 20)}, None, 40, id="a host was never counted"),
        pytest.param({("a", "MIG-0"): (85, 90)}, 40, 40, id="an instance"),
        pytest.param({("container", "GPU-0"): (85, 90)}, 40, 40, id="a container"),
    ],
)
def test_leases_show_what_there_was_before_a_count(leased, days, days_from_50):
    stays = [stay(0, 80), stay(1, 80)]
    assert gpu_days(stays, leased) == days
    assert gpu_days(stays, leased, span=(50, 100)) == days_from_50


def test_a_host_has_its_own_and_gaps_are_left_out():
    stays, leased = [stay(0, 0), stay(1, 0, host="b")], {("c", "GPU-9"): (10, 20)}
    assert [gpu_days(stays, leased, host=host) for host in ("a", "c", None)] == [100, None, None]
    assert gpu_days(stays, leased, gaps=[(0, 30), (50, 60)]) == 120
