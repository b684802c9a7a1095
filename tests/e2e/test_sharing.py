"""`--share`, quotas and the other rules of `admit policy`."""

import json

import pytest

from admit.util.users import current_user
from support import until
from support.host import job, playing

UNSEEN = {"warm_up": 600}


def test_three_unallocated_shares_fit_and_a_fourth_waits(make_host, any_redis):
    host = make_host(1, any_redis)
    shares = [host.queue(tag, "--share", "25G", job_options=UNSEEN) for tag in "abcd"]
    until(lambda: len(host.ledger.runs()) == 3)
    (fourth,) = [p for tag, p in zip("abcd", shares, strict=True) if not host.ledger.runs(tag)]
    fourth.says("and 2 others with too little room")
    host.refuses("run", "--no-wait", "true", status=75)
    assert host.admit("run", "--share", "1G", "printenv", "ADMIT_MEMORY_BYTES").out == f"{2**30}\n"
    next(process for process in shares if process is not fourth).terminate()
    until(lambda: len(host.ledger.runs()) == 4)


def test_users_share_one_card_and_leave_the_other_whole(host, users):
    for user in users:
        host.hold(str(user), "--share", "25%", user=user)
    assert host.states() == ["leased", "free"]


def test_a_share_that_outgrows_its_declaration_shows_and_counts(make_host):
    host = make_host(1)
    host.hold("greedy", "--share", "10G", job_options={"gib": 60})
    until(lambda: host.devices()[0]["leases"][0]["over_share"])
    host.refuses("run", "--no-wait", "--share", "25G", "true", status=75)
    host.admit("run", "--no-wait", "--share", "15G", "true")


def test_an_overdue_exclusive_request_stops_new_shares(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "hold_after", "0s")
    host.hold("share", "--share", "10G")
    host.wait_in_line("whole")
    assert "kept for" in host.wait_in_line("later", "--share", "10G").err
    host.finish("later", "whole", "share")
    host.assert_clean()
    assert [run.tag for run in host.ledger.runs()] == ["share", "whole", "later"]


def test_racing_requests_on_several_hosts_stay_within_the_quota(make_host, redis):
    hosts = [make_host(2, redis) for _ in range(3)]
    hosts[0].admit("policy", "set", "max_gpus", "2")
    jobs = [host.start("run", "--", *job(warm_up=0.3)) for _ in range(3) for host in hosts]
    assert [process.ends() for process in jobs] == [0] * 9
    runs = [run for host in hosts for run in host.ledger.runs()]
    assert max(sum(r.start <= run.start < r.end for r in runs) for run in runs) == 2


def test_a_request_above_its_quota_fails_and_one_that_waits_for_it_blocks_nobody(
    make_host, redis, users
):
    host = make_host(2, redis)
    host.admit("policy", "set", "max_gpus", "1")
    host.admit("policy", "set", "hold_after", "0")
    assert "above 61001's quota of 1" in host.refuses("run", "-n", 2, "true", user=users[0])
    host.hold("first", user=users[0])
    assert "holds 1 of a quota of 1" in host.wait_in_line("second", user=users[0]).err
    host.admit("run", "--no-wait", "true", user=users[1])
    host.admit("policy", "set", "max_gpus", "none", "--user", users[0])
    assert host.running("second")


def test_policy_is_shown_as_it_is_in_force(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "Max-Reserve", "1h", "30m")
    assert (
        "max_gpus for ci is now 0.5"
        in host.admit("policy", "set", "max_gpus", "0.5", "--user", "ci").err
    )
    shown = json.loads(host.admit("policy", "show", "--json").out)
    pool = {"max_gpus": None, "max_reserve": 5400, "hold_after": 600, "idle_timeout": None}
    pool |= {"half_life": 86400, "weight": 1, "promote_after": 86400}
    pool |= {"default_time": None, "max_time": None, "keep_history": None, "max_ahead": 172800}
    users = {"ci": pool | {"max_gpus": 0.5}}
    assert shown == pool | {
        "admins": [current_user()],
        "users": users,
        "hosts": {},
        "recent_use": [],
    }
    assert ["max_gpus", "ci", "0.5"] in map(str.split, host.admit("policy").out.splitlines())

    assert "at most 1h30m" in host.refuses("reserve", "--for", "2h")
    host.admit("reserve")
    assert "at most 1h30m" in host.refuses("extend", "--for", "1h")
    host.admit("policy", "unset", "max_reserve")
    host.admit("extend", "--for", "1h")


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["max_gpu", "1"], "did you mean max_gpus"),
        (["idle_timeout", "30"], "needs a unit"),
        (["admins", "nobody-here"], "would lock you out"),
        (["max_gpus", "1", "--user", " "], "not a user's name"),
    ],
)
def test_a_bad_rule_changes_nothing(make_host, redis, arguments, fix):
    host = make_host(1, redis)
    assert fix in host.refuses("policy", "set", *arguments, status=2, env=playing("vision"))
    assert redis.client.keys() == []


def test_only_admins_may_force_drain_set_policy_and_use_high(make_host, redis, users):
    host = make_host(2, redis)
    host.admit("policy", "set", "admins", "root,", users[0])
    holder = host.hold("holder")
    for command in (
        "drain",
        "policy unset admins",
        "run --priority high true",
        f"cancel --force {holder.id}",
    ):
        assert f"root, {users[0]}" in host.refuses(*command.split(), user=users[1])
    host.admit("cancel", "--force", holder.id, user=users[0])
    assert holder.ends() != 0
