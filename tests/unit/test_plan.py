"""The planner's rules, one example each."""

from dataclasses import replace

from admit.model.claim import DRAIN, Claim
from admit.model.device import Process
from admit.model.policy import Policy
from admit.model.request import Request, parse_request
from admit.planner.plan import plan
from admit.util.units import GIB
from support.plain import gpu, holder, instance, waiter

ONE, TWO = [gpu(0)], [gpu(0), gpu(1)]
SOON, OVERDUE = 10.0, 601.0


def winners(devices, *claims, now=SOON, policy=None):
    return list(plan(devices, claims, policy or Policy(), now).grants)


def share(devices, size):
    return holder(devices, request=parse_request(share=size))


def test_the_five_states():
    devices = [gpu(0), gpu(1), gpu(2, processes=(Process(9),)), gpu(3), gpu(4, fault="lost")]
    drain = Claim("d" * 12, DRAIN, "admin", devices=("*",), request=Request(devices=("3",)))
    states = plan(devices, [holder([gpu(1)]), drain], Policy(), SOON).states
    assert [s.name for s in states.values()] == ["free", "leased", "busy", "drained", "unhealthy"]


def test_priority_comes_before_arrival_even_once_someone_is_overdue():
    low, high = waiter(ONE, priority="low"), waiter(ONE, since=5, priority="high")
    assert winners(ONE, low, high) == [high.id]
    assert winners(ONE, low, high, now=OVERDUE) == [high.id]


def test_a_small_request_passes_a_large_one_until_that_is_overdue():
    small = waiter(TWO, since=5)
    claims = holder(ONE), waiter(TWO, n=2), small
    assert winners(TWO, *claims) == [small.id]
    decision = plan(TWO, claims, Policy(), OVERDUE)
    assert not decision.grants
    assert "kept for user1" in decision.reasons[small.id]


def test_nothing_is_kept_for_a_request_that_outside_use_blocks():
    devices = [gpu(0, processes=(Process(9),)), gpu(1)]
    small = waiter(devices, since=5)
    assert winners(devices, waiter(devices, n=2), small, now=OVERDUE) == [small.id]


def test_a_stopped_waiter_is_passed():
    later = waiter(ONE, since=5)
    assert winners(ONE, waiter(ONE).changed(unresponsive=True), later, now=OVERDUE) == [later.id]


def test_all_means_every_device_in_service_and_a_range_takes_what_is_free():
    devices = [gpu(0), gpu(1), gpu(2, fault="lost")]
    everything, some = waiter(devices, n="all"), waiter(devices, n="1-all")
    assert len(plan(devices, [everything], Policy(), SOON).grants[everything.id]) == 2
    decision = plan(devices, [holder(ONE), everything, some], Policy(), SOON)
    assert decision.grants == {some.id: (gpu(1).uuid,)}


def test_shares_pack_onto_the_fullest_card_that_has_room():
    devices = [gpu(0), gpu(1), gpu(2), gpu(3)]
    held = share([gpu(1)], "20G"), share([gpu(2)], "50G"), share([gpu(3)], "70G")
    context = waiter(devices, share="25G")
    assert plan(devices, [*held, context], Policy(), SOON).grants == {context.id: (gpu(2).uuid,)}


def test_a_share_counts_what_it_uses_where_that_is_more_than_it_declared():
    held, context = share(ONE, "10G"), waiter(ONE, share="25G")
    assert winners(ONE, held, context) == [context.id]
    grown = gpu(0, memory_used=60 * GIB, processes=(Process(9, 60 * GIB, claim=held.id),))
    assert winners([grown], held, context) == []


def test_shares_and_exclusive_jobs_never_mix():
    assert winners(ONE, holder(ONE), waiter(ONE, share="1G")) == []
    assert winners(ONE, share(ONE, "1G"), waiter(ONE)) == []


def test_a_request_over_quota_blocks_nobody_even_when_overdue():
    policy = Policy({"max_gpus": "2", "max_gpus:user2": "none"}, {"user1": 1.0, "user2": 9.0})
    over, other = waiter(TWO, n=2), waiter(TWO, "user2", since=5)
    decision = plan(TWO, [over, other], policy, OVERDUE)
    assert list(decision.grants) == [other.id]
    assert decision.reasons[over.id] == "user1 holds 1 of a quota of 2 GPUs"


def test_a_quota_counts_instances_by_their_slices_and_shares_by_their_fraction():
    policy = Policy({"max_gpus": "1"})
    slices = [instance(index, slot) for index in (0, 1) for slot in range(7)]
    assert len(winners(slices, *(waiter(slices) for _ in range(9)), policy=policy)) == 7
    assert len(winners(TWO, *(waiter(TWO, share="20G") for _ in range(9)), policy=policy)) == 4


def test_a_range_shrinks_to_the_quota():
    context = waiter(TWO, n="1-all")
    assert len(plan(TWO, [context], Policy({"max_gpus": "1"}), SOON).grants[context.id]) == 1


def test_nested_requests_are_outside_queue_and_quota_and_exclude_each_other():
    parent = holder(TWO)
    children = [waiter(TWO, since=n, ancestors=(parent.id,)) for n in (1, 2, 3)]
    policy = Policy({"max_gpus": "2"}, {"user1": 2.0})
    granted = winners(TWO, parent, waiter(TWO, "user2"), *children, now=OVERDUE, policy=policy)
    assert granted == [child.id for child in children[:2]]


def test_a_child_keeps_its_device_after_its_parent_has_ended():
    assert winners(ONE, holder(ONE, ancestors=("e" * 12,)), waiter(ONE)) == []


def test_a_card_that_is_clearing_stays_kept_for_an_overdue_request():
    devices = [gpu(0, memory_used=9 * GIB, clearing=True), gpu(1)]
    assert winners(devices, waiter(devices, n=2), waiter(devices, since=5), now=OVERDUE) == []


def test_a_holder_that_asks_for_more_passes_the_request_that_waits_for_it():
    first = holder(ONE)
    second = replace(waiter(TWO, since=5), also_holds=(first.id,))
    assert winners(TWO, first, waiter(TWO, n=2), second, now=OVERDUE) == [second.id]


def test_a_share_avoids_a_nested_share_that_has_outlived_its_parent():
    orphan = replace(share(ONE, "10G"), ancestors=("p" * 12,), token="p" * 12)
    newcomer = waiter(TWO, share="10G")
    assert plan(TWO, [orphan, newcomer], Policy(), SOON).grants == {newcomer.id: (TWO[1].uuid,)}
