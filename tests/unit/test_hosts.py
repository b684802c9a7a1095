"""A job that is offered to several hosts: which get it, which keeps for it, and which takes it."""

from collections import Counter

import pytest

from admit.model.job import JobRecord, Offer
from admit.model.policy import Policy
from admit.model.request import parse_request
from admit.model.timings import UNRESPONSIVE_AFTER
from admit.planner.hosts import keeping_host, not_before, obstacles
from admit.planner.plan import plan
from admit.views.prospects import by_prospects
from admit.views.schema import DeviceStatus, HostStatus, LeaseStatus, Status, WaiterStatus
from support.plain import gpu, running, waiter

NOW, HOUR = 1e6, 3600
FOUR = [gpu(index) for index in range(4)]


def described(kind, **known):
    return kind(**dict.fromkeys(kind.__dataclass_fields__) | known)


def host(name, free=0, jobs=(), kept=0, silent=False, read_at=NOW, **of_each_job):
    """`jobs` are the sizes of those that run there."""
    devices = [described(DeviceStatus, state="free", leases=[])] * free
    devices += [described(DeviceStatus, state="free", leases=[], kept_for="keeper")] * kept
    for number, size in enumerate(jobs):
        lease = described(LeaseStatus, id=str(number), started_at=NOW - 9 * HOUR, **of_each_job)
        devices += [described(DeviceStatus, state="leased", leases=[lease])] * size
    return HostStatus(name, None, devices, read_at, silent)


def ranking(*hosts, queue=(), **options):
    """The same whichever way round the hosts are named, so that no tie passes for a choice."""
    names, status = [h.host for h in hosts], Status(list(hosts), list(queue), [])
    found = by_prospects(names, parse_request(**options), status, NOW)
    assert found == by_prospects(names[::-1], parse_request(**options), status, NOW)
    return "".join(found)


def test_hosts_with_room_come_first_the_fullest_ahead_and_silent_ones_last():
    roomy, snug, full = host("a", 4), host("b", 2, [2]), host("c", 1, [3])
    assert ranking(host("d", 4, silent=True), full, roomy, snug, n=2) == "bacd"


def test_kept_cards_are_no_room_and_a_host_too_small_comes_after_a_busy_one():
    assert ranking(host("a", 1), host("b", 0, [2], kept=2), host("c", 4), n=2) == "cba"


def test_a_host_with_no_exporter_is_taken_to_be_as_large_as_any():
    assert ranking(host("a", 0, [4]), host("b", 0, [1], read_at=None), n=2) == "ba"


def test_a_small_job_prefers_many_small_holders_and_a_large_job_one_large():
    hosts = host("a", jobs=[1, 1, 1, 1]), host("b", jobs=[4])
    assert (ranking(*hosts), ranking(*hosts, n=4)) == ("ab", "ba")


@pytest.mark.parametrize("soon_gone", [{"ends_by": NOW + 60}, {"preemptible": True}])
def test_a_holder_that_will_soon_be_gone_makes_a_better_prospect(soon_gone):
    assert ranking(host("a", jobs=[4]), host("b", jobs=[4], **soon_gone)) == "ba"


def test_only_the_waiters_that_could_be_ahead_count():
    hosts = host("a", jobs=[4]), host("b", jobs=[4])
    queue = [
        described(WaiterStatus, host="a", count=1),
        described(WaiterStatus, host="b", count=9, preemptible=True),
    ]
    assert ranking(*hosts, queue=queue) == "ba"
    assert ranking(*hosts, queue=queue, preemptible=True) == "ab"


def test_a_bid_counts_the_jobs_in_the_way_and_twice_those_with_no_limit():
    others = running(0), running(1, time_limit="1h"), running(2, preemptible=True), running(9)
    assert obstacles(waiter(FOUR, n=4), others) == 3


def test_backfill_does_not_raise_a_winning_bid_but_a_job_with_no_limit_does():
    claim, limited = waiter(FOUR, n=4), [running(index, time_limit="1h") for index in range(3)]
    assert obstacles(claim, limited, winning_bid=1) == 1
    assert obstacles(claim, [*limited, running(3)], winning_bid=1) == 5


def test_the_lowest_bid_wins_and_equal_bids_spread_the_users_out():
    bids = {"node1": 2, "node2": 2, "node3": 2, "node4": 3}
    winners = Counter(keeping_host(f"user{number}", bids) for number in range(90))
    assert set(winners) == {"node1", "node2", "node3"}
    assert min(winners.values()) >= 15
    assert keeping_host("user1", dict(reversed(bids.items()))) == keeping_host("user1", bids)
    assert keeping_host("user1", {}) is None


def test_an_emptier_host_takes_an_offered_job_later_but_before_its_turn_is_lost():
    def delay(free, is_offered=True):
        devices = [gpu(index) for index in range(free)]
        claim = waiter(devices, since=NOW).changed(is_offered=is_offered)
        return not_before(claim, plan(devices, [claim], Policy(), NOW)) - NOW

    assert 0 == delay(1) < delay(2) < delay(8) == delay(16) < UNRESPONSIVE_AFTER
    assert delay(8, is_offered=False) <= 0


def test_a_runner_keeps_its_own_logs_and_one_copy_of_what_other_hosts_offer():
    def kept(job_id):
        offers = tuple(Offer(h, f"{h}.lab", f"/{h}/{job_id}", "mark", f"/{h}/err") for h in "ab")
        about = job_id, "me", 1.0, ("true",), "/", 0, parse_request(), "a"
        return JobRecord(*about, offers=offers, log="%j").without_others_logs("b")

    first, second = kept("1"), kept("2")
    assert second.logs_on("b") == ("/b/2", "/b/err")
    assert first.offer_to("a") is second.offer_to("a")
    assert first.offer_to("a") == Offer("a", "a.lab", "", "mark")
