"""The rules of the fair queue, one example each: order, keeping, backfill and preemption."""

import math
from dataclasses import replace

import pytest

from admit import BadRequest
from admit.machine.fair_share import advanced
from admit.model.claim import BY_DEVICES, BY_QUOTA, RESERVATION
from admit.model.device import Process
from admit.model.policy import STORED_FORM, Policy, QuotaKeeper, parse_field
from admit.model.standing import Standing
from admit.planner import queue
from admit.planner.explanation import explain
from admit.planner.plan import plan, start_by
from admit.util.units import GIB
from support.plain import gpu, holder, running, waiter

ONE, TWO, THREE, FOUR = ([gpu(index) for index in range(count)] for count in (1, 2, 3, 4))
NOW, DAY = 1000.0, 86400.0
"""By `NOW`, a waiter that came at 0 is overdue."""


def decide(devices, *claims, policy=None):
    return plan(devices, claims, policy or Policy(), NOW)


def winners(devices, *claims, policy=None):
    return list(decide(devices, *claims, policy=policy).grants)


def newcomer(devices, user="user2", **options):
    return waiter(devices, user, NOW - 1, **options)


def after_using(**gpu_seconds):
    return Policy(standings={user: Standing(use, at=NOW) for user, use in gpu_seconds.items()})


# The order


def test_the_user_with_less_recent_use_goes_first_within_a_priority():
    heavy, light, policy = waiter(ONE), newcomer(ONE), after_using(user1=9, user2=1)
    assert winners(ONE, heavy, light, policy=policy) == [light.id]
    assert winners(ONE, heavy, newcomer(ONE, priority="low"), policy=policy) == [heavy.id]
    assert winners(ONE, heavy, light, policy=replace(policy, by_arrival=True)) == [heavy.id]


def test_the_example_in_the_manual():
    policy = after_using(speech=8, text=20, vision=60)
    held = running(0, 1, 2, at=NOW, time_limit="2h")
    in_order = speech, text, vision, low, filler = [
        waiter(FOUR, "speech", NOW - 3600, n=4),
        waiter(FOUR, "text", NOW - 300, time_limit="3h"),
        waiter(FOUR, "vision", NOW - 3 * 3600),
        waiter(FOUR, "robots", NOW - 2 * 3600, priority="low", time_limit="1h"),
        waiter(FOUR, "robots", NOW - 4 * 3600, preemptible=True),
    ]
    found = decide(FOUR, held, *reversed(in_order), policy=policy)
    assert (found.queue, list(found.grants)) == (in_order, [low.id])
    assert start_by(speech, FOUR, [held], NOW) == held.ends_by
    assert winners(FOUR, held, speech, text, vision, filler, policy=policy) == [filler.id]


def test_devices_are_set_aside_for_the_jobs_behind_a_waiter_only_while_they_are_ahead():
    first, later = waiter(THREE).changed(count=2), newcomer(THREE, n="1-3")
    for use, left in (9, 1), (0, 2):
        found = decide(THREE, first, later, policy=after_using(user2=use))
        assert (list(found.grants), len(found.grants[later.id])) == ([first.id, later.id], left)


def test_a_weight_divides_recent_use():
    standings = {"user1": Standing(2, at=NOW), "user2": Standing(9, at=NOW, weight=5)}
    favoured = newcomer(ONE)
    assert winners(ONE, waiter(ONE), favoured, policy=Policy(standings=standings)) == [favoured.id]


def test_the_oldest_request_rises_a_level_for_each_promote_after():
    low, high = waiter(ONE, priority="low"), newcomer(ONE, priority="high")
    policy = Policy(standings={"user1": Standing(9, at=NOW, promote_after=100)})
    assert winners(ONE, low.changed(oldest_at=NOW - 299), high, policy=policy) == [high.id]
    assert winners(ONE, low.changed(oldest_at=NOW - 300), high, policy=policy) == [low.id]
    never = Policy(standings={"user1": Standing(promote_after=None)})
    assert queue.promotions(low.changed(oldest_at=0), never, 9 * DAY) == 0


def test_the_clock_of_promotion_starts_when_a_request_becomes_the_oldest_that_could_run():
    older, claim = waiter(ONE), waiter(ONE, since=5)
    assert queue.oldest_at(claim, [older], NOW) is None
    assert queue.oldest_at(claim, [older.changed(held_back=BY_DEVICES)], NOW) == NOW
    assert queue.oldest_at(claim.changed(held_back=BY_QUOTA), [], NOW) is None
    assert queue.oldest_at(claim.changed(held_back=BY_QUOTA, oldest_at=7), [], NOW) == 7
    assert queue.oldest_at(waiter(ONE, preemptible=True), [], NOW) is None


def test_a_plan_says_what_holds_a_waiter_back():
    devices, policy = [gpu(0), gpu(1, fault="lost")], Policy({"max_gpus:user1": "0.5"})
    over, large, plain = waiter(devices), newcomer(devices, n=2), newcomer(devices)
    found = decide(devices, running(0), over, large, plain, policy=policy)
    assert found.held_back == {over.id: BY_QUOTA, large.id: BY_DEVICES}


def test_an_explanation_names_who_is_ahead_and_why():
    claim, policy = waiter(ONE, since=5), after_using(user1=9)
    promoted = waiter(ONE, "user4").changed(oldest_at=NOW - 2 * DAY)
    ahead = promoted, newcomer(ONE, "user5", priority="high"), newcomer(ONE), waiter(ONE)
    found = decide(ONE, running(0), claim, *ahead, policy=policy)
    assert explain(found, promoted, policy, NOW) == "GPU 0 held by user3"
    assert explain(found, claim, policy, NOW) == (
        "GPU 0 held by user3; 4 ahead in the queue: user4 (waited long), "
        "user5 (higher priority), user2 (less recent use) and 1 more"
    )


def test_an_explanation_counts_only_those_who_want_the_same_devices():
    claim = waiter(ONE, since=5)
    found = decide(TWO, running(0, 1), waiter(ONE), waiter([gpu(1)], "user2"), claim)
    assert explain(found, claim, Policy(), NOW) == "GPU 0 held by user3; 1 ahead in the queue"


# Keeping and backfill


def test_a_kept_card_is_free_and_names_its_keeper():
    keeper = waiter(TWO, n=2)
    found = decide(TWO, running(0), keeper)
    assert found.kept_for == {gpu(1).uuid: keeper}
    assert found.states[gpu(1).uuid].name == "free"


def test_an_offered_job_keeps_cards_on_one_host_and_preemptible_work_on_none():
    offered = waiter(TWO, n=2).changed(is_offered=True)
    assert decide(TWO, running(0), offered).kept_for
    assert not decide(TWO, running(0), offered.changed(may_keep=False)).kept_for
    assert not decide(TWO, running(0), waiter(TWO, n=2, preemptible=True)).kept_for


@pytest.mark.parametrize(
    ("holders_limit", "options", "backfills"),
    [
        (2000, {"time_limit": 1001}, True),
        (2000, {"time_limit": 1002}, False),
        (2000, {"time_limit": 1001, "kill_after": 31}, False),
        (2000, {}, False),
        (None, {"time_limit": 1}, False),
        (None, {"preemptible": True}, True),
        (None, {"preemptible": True, "kill_after": "1h"}, False),
    ],
)
def test_a_kept_card_goes_only_to_a_job_that_is_gone_in_time(holders_limit, options, backfills):
    claims = running(0, time_limit=holders_limit), waiter(TWO, n=2), newcomer(TWO, **options)
    found = decide(TWO, *claims)
    assert (bool(found.grants), bool(found.kept_for)) == (backfills, not backfills)


def test_a_reservation_never_backfills():
    short = replace(newcomer(TWO, time_limit=1), kind=RESERVATION)
    assert not winners(TWO, running(0, time_limit="1d"), waiter(TWO, n=2), short)


def test_backfill_ends_before_a_share_has_room_though_other_shares_stay():
    held = running(0, share="40G", time_limit=2000), running(0, share="20G", time_limit="1d")
    claims = *held, waiter(ONE, share="50G")
    assert winners(ONE, *claims, newcomer(ONE, share="20G", time_limit=900))
    assert not winners(ONE, *claims, newcomer(ONE, share="20G", time_limit="1h"))


def test_backfill_leaves_the_keeper_its_quota():
    held, keeper = running(0, time_limit="1d"), waiter(TWO, n=2)
    short, tight = newcomer(TWO, "user1", time_limit=60), Policy({"max_gpus:user1": "2"})
    found = decide(TWO, held, keeper, short, policy=tight)
    assert found.held_back == {short.id: BY_QUOTA}
    assert found.reasons[short.id].endswith("a request ahead of it needs the rest")
    assert winners(TWO, held, keeper, short, policy=Policy({"max_gpus:user1": "3"}))
    # A card that is not kept is no backfill.
    anywhere = newcomer(THREE, "user1", time_limit=60)
    found = decide(THREE, held, keeper, anywhere, policy=tight)
    assert found.grants == {anywhere.id: (gpu(2).uuid,)}


def test_a_preemptible_job_does_not_fill_a_card_whose_second_keeper_could_not_end_it():
    held = running(0, time_limit="1d"), running(1, time_limit=2000)
    keepers = waiter(THREE, n=3), waiter(THREE, since=1, n=2, time_limit=60)
    assert not winners(THREE, *held, *keepers, newcomer(THREE, preemptible=True))


def test_holders_that_ask_for_more_agree_on_which_of_them_passes_the_keeper():
    held = running(0), running(1)
    first, second = (replace(newcomer(THREE), also_holds=(claim.id,)) for claim in held)
    assert winners(THREE, *held, waiter(THREE, n=2), first) == []
    assert winners(THREE, *held, waiter(THREE, n=2), first, second) == [second.id]


# Estimates


def test_a_lease_ends_by_its_limit_and_kill_after_and_a_reservation_by_its_deadline():
    assert running(0, at=5, time_limit=60, kill_after=10).ends_by == 75
    assert running(0).ends_by is None
    assert running(0, at=None, time_limit=60).ends_by is None
    assert holder(ONE, kind=RESERVATION, until=99.0).ends_by == 99


def test_a_waiter_starts_by_the_end_of_the_last_holder_that_it_needs_gone():
    held = [running(0, time_limit=2000), running(1, time_limit=5000), running(2)]
    moments = [start_by(waiter(FOUR, n=n), FOUR, held, NOW) for n in (1, 2, 3, 4)]
    assert moments == [0, 2031, 5031, None]


def test_a_waiter_that_may_preempt_starts_by_its_victims_kill_after():
    held = [running(0, preemptible=True, kill_after=20)]
    assert start_by(waiter(ONE), ONE, held, NOW) == NOW + 20
    assert start_by(waiter(ONE, preemptible=True), ONE, held, NOW) is None


def test_a_job_in_a_reservation_goes_on_past_its_deadline():
    reservation = holder(ONE, kind=RESERVATION, until=2000.0)
    inside = replace(running(0, time_limit=5000), ancestors=(reservation.id,))
    assert start_by(waiter(ONE), ONE, [reservation, inside], NOW) == 5031


# Preemption


def test_preemptible_work_comes_last_and_is_outside_quotas():
    spare, low = waiter(TWO, priority="high", preemptible=True), newcomer(TWO, priority="low")
    assert winners(TWO, spare, low, policy=Policy({"max_gpus:user1": "0"})) == [low.id, spare.id]


def test_the_newest_victims_end_and_a_range_ends_only_enough_for_its_fewest():
    old, new, middle = (running(i, at=at, preemptible=True) for i, at in enumerate((1, 3, 2)))
    claim = newcomer(THREE, n="2-3")
    assert decide(THREE, old, new, middle, claim).victims == {claim.id: (new.id, middle.id)}


def test_nothing_ends_unless_that_gives_a_request_all_its_devices_within_its_quota():
    held = running(0, preemptible=True), running(1)
    assert not decide(TWO, *held, newcomer(TWO, n=2)).victims
    assert not decide(TWO, *held, newcomer(TWO), policy=Policy({"max_gpus": "0.5"})).victims


def test_who_never_preempts():
    victim, claim = running(0, preemptible=True), newcomer(ONE)
    assert decide(ONE, victim, claim).victims
    assert not decide(ONE, victim, newcomer(ONE, max_wait=0)).victims
    assert not decide(ONE, victim, newcomer(ONE, preemptible=True)).victims
    assert not decide(ONE, victim, replace(claim, folder="another")).victims
    assert not decide(ONE, victim, replace(claim, also_holds=(victim.id,))).victims


def test_a_waiter_stays_with_the_victim_that_it_has_named():
    named, newer = running(0, preemptible=True), running(1, at=9, preemptible=True)
    claim = newcomer(TWO).changed(victims=(named.id,))
    assert decide(TWO, named, newer, claim).victims == {claim.id: (named.id,)}


def test_two_waiters_share_a_victim_that_frees_enough_for_both():
    large, small = running(0, 1, preemptible=True), running(2, at=9, preemptible=True)
    found = decide(THREE, large, small, newcomer(ONE), newcomer(THREE))
    assert list(found.victims.values()) == [(large.id,), (large.id,)]


def test_a_preemptors_cards_are_kept_at_once_from_everyone():
    victim, claim = running(0, preemptible=True), newcomer(TWO, n=2)
    asks_for_more = replace(newcomer(TWO, preemptible=True), also_holds=(victim.id,))
    found = decide(TWO, victim, claim, newcomer(TWO, time_limit=1, max_wait=0), asks_for_more)
    assert not found.grants
    assert found.kept_for == {gpu(1).uuid: claim}
    assert found.reasons[claim.id] == "preempting user3"


def test_a_preemptor_ends_no_more_jobs_while_its_victims_card_is_clearing():
    devices = [gpu(0, memory_used=9 * GIB, clearing=True), gpu(1)]
    claim = newcomer(devices).changed(victims=("e" * 12,))
    assert decide(devices, running(1, preemptible=True), claim).victims == {claim.id: ()}


def test_an_offered_job_finds_its_victims_but_keeps_nothing_yet():
    victim, claim = running(0, preemptible=True), newcomer(TWO, n=2).changed(is_offered=True)
    found = decide(TWO, victim, claim)
    assert (found.victims, found.kept_for) == ({claim.id: (victim.id,)}, {})


def test_only_a_holder_that_the_keeper_waits_for_preempts_on_a_kept_card():
    first, filler = running(0), running(1, preemptible=True)
    claims, claim = (first, filler, waiter(TWO, n=2)), newcomer(TWO, time_limit=1)
    assert not decide(TWO, *claims, claim).victims
    assert decide(TWO, *claims, replace(claim, also_holds=(first.id,))).victims


def test_a_share_ends_only_the_shares_in_its_way_even_one_that_has_outgrown_its_size():
    old, grown = (running(0, at=at, share="10G", preemptible=True) for at in (1, 2))
    card = gpu(0, memory_used=60 * GIB, processes=(Process(9, 60 * GIB, claim=grown.id),))
    claim = newcomer(ONE, share="50G")
    assert decide([card], old, grown, claim).victims == {claim.id: (grown.id,)}


# Recent use


def test_use_fades_by_half_lives_and_steady_use_levels_off():
    assert Standing(800, at=NOW).use_at(NOW + 3 * DAY) == pytest.approx(100)
    assert Standing(800, at=NOW).use_at(NOW - DAY) == 800
    assert Standing(gpus=2).use_at(10) == pytest.approx(20, rel=1e-3)
    assert Standing(gpus=2).use_at(99 * DAY) == pytest.approx(2 * DAY / math.log(2))


def test_a_standing_that_only_follows_from_the_last_is_no_news():
    last = Standing(500, 2, NOW)
    later = replace(last, gpu_seconds=last.use_at(DAY), at=DAY)
    assert last.says_the_same(later)
    assert not last.says_the_same(replace(later, gpus=1))
    assert not last.says_the_same(replace(later, gpu_seconds=later.gpu_seconds + 5))


@pytest.mark.parametrize("field", ["half_life", "weight", "promote_after"])
def test_a_standing_refuses_a_divisor_of_zero(field):
    with pytest.raises(ValueError, match="not a standing"):
        Standing(**{field: 0})


def test_a_standing_advances_by_what_its_users_charged_leases_have_used():
    charged = [holder(TWO), holder(ONE, started_at=110.0, ended="finished", ended_at=130.0)]
    uncharged = [
        holder(ONE, "user2"),
        holder(ONE, ancestors=(charged[0].id,)),
        holder(ONE, ended="died"),
        running(0, user="user1", preemptible=True),
    ]
    found = advanced(Standing(50, 7, at=100), "user1", charged + uncharged, 200)
    assert found.gpu_seconds == pytest.approx(50 + 2 * 100 + 20, rel=1e-3)
    assert (found.gpus, found.at) == (2, 200)


def test_advancing_in_steps_comes_to_the_same_as_advancing_at_once():
    claims, last = [holder(TWO)], Standing(50, at=100, half_life=60)
    halfway = advanced(last, "user1", claims, 150)
    at_once = advanced(last, "user1", claims, 300).gpu_seconds
    assert advanced(halfway, "user1", claims, 300).gpu_seconds == pytest.approx(at_once)
    assert halfway.use_at(300) == pytest.approx(at_once)


# The policy


@pytest.mark.parametrize(
    ("key", "unset", "typed", "meant"),
    [
        ("half_life", DAY, "2h", 7200),
        ("half_life", DAY, "None", None),
        ("weight", 1, ".5", 0.5),
        ("promote_after", DAY, "1h", 3600),
        ("promote_after", DAY, "none", None),
        ("default_time", None, "30m", 1800),
        ("max_time", None, "2d", 2 * DAY),
    ],
)
def test_a_policy_key_reads_back_as_it_was_typed(key, unset, typed, meant):
    assert Policy().in_force()[key] == unset
    assert Policy({key: STORED_FORM[key](typed)}).in_force("user1")[key] == meant


@pytest.mark.parametrize(
    ("key", "typed", "complaint"),
    [
        ("half_life", "0", "too short"),
        ("promote_after", "0.5s", "too short"),
        ("weight", "0", "above 0"),
        ("weight", "none", "above 0"),
        ("max_time", "0", "at once"),
    ],
)
def test_a_bad_policy_value_is_refused(key, typed, complaint):
    with pytest.raises(BadRequest, match=complaint):
        STORED_FORM[key](typed)


def test_a_user_may_have_a_weight_but_no_half_life_of_their_own():
    assert parse_field("weight", "user1") == ("weight", "weight:user1")
    with pytest.raises(BadRequest, match="one value for the pool"):
        parse_field("half-life", "user1")


def test_a_job_that_asks_for_no_limit_gets_the_lesser_of_default_time_and_max_time():
    policy = Policy({"default_time": "60", "max_time:user1": "30", "default_time:user3": "none"})
    assert [policy.usual_time_limit(f"user{n}") for n in (1, 2, 3)] == [30, 60, None]


# Quota that is kept, outsiders, and bad cards


def test_quota_is_kept_for_an_overdue_request_but_for_work_that_is_gone_in_time():
    policy, large = Policy({"max_gpus": "2"}, {"user1": 1.0}), waiter(FOUR, n=2)
    small, short = newcomer(FOUR, "user1"), newcomer(FOUR, "user1", time_limit=60)
    held, limited = running(0, user="user1"), running(0, user="user1", at=NOW, time_limit="1h")
    found = decide(FOUR, held, large, small, short, other := newcomer(FOUR), policy=policy)
    assert (list(found.grants), found.keeps_quota) == ([other.id], {large.id: 2})
    assert "a request ahead of it needs the rest" in found.reasons[small.id]
    assert winners(FOUR, limited, large, small, short, policy=policy) == [short.id]
    for passed in waiter(FOUR, since=NOW - 2, n=2), waiter(FOUR, n=3):  # new, and above the quota
        assert winners(FOUR, held, passed, small, policy=policy) == [small.id]
    asks_for_more = small.changed(also_holds=(held.id,))
    assert winners(FOUR, held, large, asks_for_more, policy=policy) == [small.id]


@pytest.mark.parametrize(
    ("options", "starts"), [({}, False), ({"priority": "high"}, True), ({"n": 2}, True)]
)
def test_quota_that_is_kept_on_another_host_holds_back_smaller_requests(options, starts):
    keepers = {"user1": QuotaKeeper(2, "normal", "elsewhere")}
    policy = Policy({"max_gpus": "2"}, {}, keepers)
    assert bool(winners(FOUR, newcomer(FOUR, "user1", **options), policy=policy)) == starts


def test_no_later_request_is_promoted_past_one_that_waits_for_quota():
    large = waiter(FOUR, n=2).changed(held_back=BY_QUOTA, keeps_quota=2.0)
    assert queue.oldest_at(newcomer(FOUR, "user1"), [large], NOW) is None


@pytest.mark.parametrize(
    ("other", "shows", "preempts"),
    [
        (Process(9, GIB), True, False),
        (Process(9, GIB), False, False),
        (Process(9, GIB, is_untraceable=True), True, True),
        (Process(9, GIB, ignored=True), True, True),
        (Process(9, GIB, is_in_container=True), True, False),
        (Process(9, GIB, is_in_container=True), False, True),
    ],
)
def test_no_job_is_preempted_on_a_card_that_an_outsider_would_keep_busy(other, shows, preempts):
    victim = running(0, preemptible=True)
    card = gpu(0, processes=(other, *[Process(8, GIB, claim=victim.id)] * shows))
    assert bool(decide([card], victim, newcomer(ONE)).victims) == preempts


def test_no_job_is_preempted_whose_end_would_leave_a_shared_card_to_an_outsider():
    cards = gpu(0, processes=(Process(9, GIB),)), gpu(1), gpu(2)
    victim, stays = running(0, 1, share="60%", preemptible=True), running(1, share="30G")
    pair = newcomer(TWO, n=2, share="10G")
    assert not decide(cards[:2], victim, stays, pair).victims
    other, pair = running(2, preemptible=True), newcomer(THREE, n=2, share="10G")
    assert decide(cards, victim, stays, other, pair).victims == {pair.id: (other.id,)}


def test_a_request_prefers_cards_on_which_it_has_not_failed_and_waits_rather_than_take_a_shunned():
    zero, one, two = (device.uuid for device in THREE)
    pair = newcomer(THREE, n=2, order="first").changed(avoids=(one, zero))
    assert set(decide(THREE, pair).grants[pair.id]) == {one, two}
    retry, later = waiter(TWO).changed(shuns=(zero,)), newcomer(TWO)
    assert decide(TWO, running(1), retry, later).grants == {later.id: (zero,)}
