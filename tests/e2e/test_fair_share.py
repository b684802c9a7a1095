"""The order of the queue, keeping and backfill, with real processes."""

import json
import time

import pytest

from support import until
from support.host import job, playing
from support.submitting import submit

HEAVY, LIGHT = playing("heavy"), playing("light")


def order(host):
    return [run.tag for run in host.ledger.runs()]


def test_a_newcomer_behind_fifty_jobs_gets_the_next_card(make_host, any_redis):
    host = make_host(1, any_redis)
    host.hold("holder", env=HEAVY)
    backlog = job(tag="backlog", until="never")
    host.python(f"import admit\nfor _ in range(50): admit.submit({backlog})", env=HEAVY)
    own = host.wait_in_line("own", env=HEAVY)
    until(lambda: [waiter.wait.count for waiter in host.scan().waiters if waiter.job] == [50])
    host.wait_in_line("newcomer", env=LIGHT)
    own.says("2 ahead in the queue: light (less recent use), heavy (came first)")
    host.finish("holder", "newcomer")
    host.running("backlog")
    assert order(host) == ["holder", "newcomer", "backlog"]


def test_use_on_another_host_counts_and_a_weight_divides_it(make_host, redis):
    there, here = make_host(4, redis), make_host(1, redis)
    there.hold("large", "-n", 3, env=HEAVY)
    there.hold("small", env=LIGHT)
    here.hold("holder")
    for tag, user in (("heavy", HEAVY), ("light", LIGHT)):
        here.wait_in_line(tag, "--ttl", "1s", env=user)

    def queue():
        return [waiter["user"] for waiter in here.status(env=LIGHT)["queue"]]

    assert queue() == ["light", "heavy"]
    redis.client.hset(redis.keys.policy, "weight:heavy", "1000")
    until(lambda: queue() == ["heavy", "light"])
    redis.client.hset(redis.keys.policy, mapping={"weight:heavy": "1", "half_life": "none"})
    until(lambda: "heavy (came first)" in here.status(env=LIGHT)["queue"][1]["reason"])
    here.finish("heavy", "light", "holder")
    here.running("light")
    assert order(here) == ["holder", "heavy", "light"]


def test_with_no_redis_ended_jobs_count_unless_half_life_is_none(make_host):
    host = make_host(1)
    host.admit("run", "sleep", "0.3", env=HEAVY)
    for setting, first in (("", "light"), ("None", "heavy")):
        host.hold(holder := f"holder{setting}")
        for user in (HEAVY, LIGHT):
            env = user | {"ADMIT_HALF_LIFE": setting}
            command = job(tag=user["ADMIT_SIMULATE_USER"])
            last = host.start("run", *command, env=env).says("is waiting")
        before = len(order(host))
        host.finish(holder)
        until(lambda before=before: len(order(host)) == before + 2)
        assert (order(host)[before], last.ends()) == (first, 0)


def test_an_old_low_backlog_yields_to_normal_until_it_is_promoted(make_host, redis):
    host = make_host(1, redis)
    redis.client.hset(redis.keys.policy, "hold_after", "0")
    host.hold("holder", env=HEAVY)
    for tag in ("low1", "low2"):
        host.wait_in_line(tag, "--priority", "low", "--ttl", "1s", env=LIGHT)
    normal = [host.wait_in_line(tag, "--ttl", "1s", env=HEAVY) for tag in ("normal1", "normal2")]
    host.finish("holder")
    host.running("normal1")
    redis.client.hset(redis.keys.policy, "promote_after:light", "1")
    normal[1].says("1 ahead in the queue: light (")
    host.finish("normal1", "low1", "low2", "normal2")
    host.running("low1")
    assert order(host)[:3] == ["holder", "normal1", "low1"]


@pytest.mark.parametrize("source", ["submit", "sweep"])
def test_cards_that_come_free_together_all_go_to_the_first_in_the_order(make_host, source):
    host = make_host(3)
    host.hold("holder", "-n", 3)
    host.wait_in_line("low", "--priority", "low")
    command = job(tag="normal", until=host.folder / "never")
    if source == "submit":
        host.python(f"import admit\nfor _ in range(3): admit.submit({command})")
        until(lambda: any(waiter.wait.count == 3 for waiter in host.scan().waiters))
    else:
        host.start("sweep", "--name", "s", "--grid", "n=1,2,3", *command, "n={n}").says("waiting")
    host.finish("holder")
    until(lambda: len(order(host)) == 4)
    assert order(host) == ["holder", "normal", "normal", "normal"]


def test_a_short_job_backfills_and_does_not_delay_the_keeper(make_host, redis):
    host = make_host(2, redis)
    redis.client.hset(redis.keys.policy, "hold_after", "0")
    began = time.time()
    host.hold("holder", "--time-limit", "1h", env=HEAVY)
    keeper = host.wait_in_line("keeper", "-n", 2, env=LIGHT)
    assert "the present holders are gone by " in keeper.err
    assert (
        "kept for light (keeper)" in host.wait_in_line("long", "--time-limit", "2h", env=HEAVY).err
    )
    status = host.status(env=LIGHT)
    held, kept = status["hosts"][0]["devices"]
    assert (kept["state"], kept["kept_for"]) == ("free", keeper.id)
    ends_by = held["leases"][0]["ends_by"]
    assert began + 3630 <= ends_by <= time.time() + 3630
    assert status["queue"][0]["start_by"] == ends_by

    host.hold("short", "--time-limit", "10m", env=HEAVY)
    assert host.status(env=LIGHT)["queue"][0]["start_by"] == ends_by
    host.finish("short", "holder", "keeper")
    host.running("long")
    assert order(host) == ["holder", "short", "keeper", "long"]


def test_the_pools_time_limits(make_host, redis):
    host = make_host(1, redis)
    redis.client.hset(redis.keys.policy, mapping={"default_time": "0.2", "max_time": "3600"})
    for command in ("run", "submit"):
        assert "at most 1h here" in host.refuses(command, "--time-limit", "2h", "true")
    limited = host.admit("run", "sleep", "60", status=124)
    assert "for at most 0.2s by the pool's policy" in limited.err
    host.admit("run", "--time-limit", "1h", "admit", "run", "sleep", "0.4")
    host.admit("wait", submit(host, "sleep", "60"), status=124)
    assert json.loads(host.admit("report", "--json").out)["total"]["endings"]["time_limit"] == 2
