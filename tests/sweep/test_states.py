"""The rules by which trials are taken and recorded, one report at a time, on a real Redis."""

import contextlib
import random
import resource
from collections import Counter

import pytest

from admit.errors import StoreDown
from admit.model.sweep import Changed
from admit.store.sweeps import SweepStore
from admit.sweep.progress import active_sweeps
from admit.sweep.state.base import BATCH
from support import until
from support.proxy import Proxy

from .states import end_hold, pass_time, sweep_key
from .trials import counts


def test_a_silent_runner_loses_its_trial_only_after_its_time(puppet, redis):
    silent, other = puppet(redis, "a", total=1), puppet(redis, "b", total=1)
    first = silent.take()
    pass_time(redis, 50)
    assert other.take() is None
    pass_time(redis, 10)
    assert other.take().number == 2
    assert silent.report().superseded == [first.token]
    silent.end(first)
    assert silent.report().counts == counts(running=1)


def test_redis_downtime_is_not_silence(puppet, redis):
    silent, other = puppet(redis, "a", total=1), puppet(redis, "b", total=1)
    silent.take()
    redis.client.hincrby(sweep_key(redis, "meta"), "heard", -3600_000)
    assert other.take() is None


@pytest.mark.parametrize("finished", [False, True])
def test_a_late_runner_keeps_a_trial_that_nobody_else_took(puppet, redis, finished):
    late, other = puppet(redis, "a", total=1), puppet(redis, "b", total=1)
    attempt = late.take()
    pass_time(redis, 60)
    assert other.report().counts == counts(pending=1)
    if finished:
        late.end(attempt)
    news = late.report()
    assert (news.counts, news.superseded) == (counts(done=finished, running=not finished), [])


def test_a_dropped_reply_takes_one_trial_and_records_one_result(puppet, redis):
    with contextlib.closing(Proxy(redis)) as network:
        runner = puppet(network, "a")
        runner.end(runner.take())
        network.drops_reply_to = lambda request: not network.dropped
        assert runner.take().trial == 1
        assert network.dropped == 1
        assert runner.report().counts == counts(pending=2, running=1, done=1)


def test_a_trial_whose_taker_never_heard_is_given_back(puppet, redis):
    with contextlib.closing(Proxy(redis)) as network:
        runner = puppet(network, "a")
        network.drops_reply_to = lambda request: True
        with pytest.raises(StoreDown):
            runner.take()
        network.heal()
        assert runner.report().counts == counts(pending=4)


def test_a_report_that_arrives_late_changes_nothing(puppet, redis):
    with contextlib.closing(Proxy(redis)) as network:
        runner = puppet(network, "a")
        runner.report()
        network.holds = lambda request: b'"serial":2,' in request
        with pytest.raises(StoreDown):
            runner.report()

        def taken():
            with contextlib.suppress(StoreDown):
                return runner.take()

        until(taken)
        before = redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]
        network.heal()
        until(lambda: redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] > before)
        assert active_sweeps(runner.machine)[0].counts == counts(pending=3, running=1)


def test_long_journals_rebuild_a_flushed_redis_before_anything_is_taken(puppet, redis):
    total = 2 * BATCH + 10
    one, two = puppet(redis, "a", total=total), puppet(redis, "b", total=total)
    kept = two.take()
    for _ in range(total - 2):
        one.end(one.take())
    redis.client.flushall()
    assert one.take() is None
    assert two.report().counts == counts(pending=1, running=1, done=total - 2)
    end_hold(redis)
    assert (kept.trial, one.take().trial) == (0, total - 1)


def test_results_from_before_there_was_a_redis_are_kept(puppet, redis):
    alone = puppet(None, "a")
    alone.end(alone.take())
    alone.close()
    assert puppet(redis, "a").report().counts == counts(pending=3, done=1)


def test_a_journal_shortened_by_a_crash_still_delivers(puppet, redis):
    runner = puppet(redis, "a")
    with open(runner.journal.path, "r+b") as file:
        header = len(file.read())
        runner.end(runner.take())
        runner.report()
        runner.close()
        file.truncate(header + 20)
    runner = puppet(redis, "a")
    runner.end(runner.take())
    assert runner.report().counts == counts(pending=2, done=2)


def test_a_full_disk_loses_no_result(puppet, any_redis):
    runner = puppet(any_redis, "a")
    attempt = runner.take()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open(runner.journal.path, "rb") as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(file.read()) + 20, usual[1]))
    try:
        runner.end(attempt)
        trouble, news = runner.journal.trouble, runner.report()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "File too large" in trouble
    assert news.counts == counts(pending=3, done=1)
    runner.end(runner.take())
    assert runner.report().counts == counts(pending=2, done=2)
    runner.close()
    assert puppet(None, "a").report().counts == counts(pending=2, done=2)


def test_a_restart_voids_the_journals_of_other_machines(puppet, redis):
    old = puppet(redis, "a")
    old.end(old.take())
    old.report(leaving=True)
    puppet(redis, "b", restart=True)
    assert "restarted" in old.report().ended_by
    old.close()
    assert puppet(redis, "a").report().counts == counts(pending=4)


def test_a_runner_that_missed_an_extension_takes_only_the_trials_that_it_knows(puppet, redis):
    behind = puppet(redis, "a", total=2)
    first = behind.take()
    ahead = puppet(redis, "b", total=4, earlier=[2])
    second, third = ahead.take(), ahead.take()
    ahead.end(third, "pending")
    ahead.report()
    behind.end(first)
    assert behind.take() is None
    news = behind.report()
    assert (news.counts, news.available) == (counts(pending=2, running=1, done=1), False)
    ahead.end(second, "pending")
    ahead.report()
    assert behind.take().trial == 1
    with pytest.raises(Changed):
        puppet(redis, "c", total=2)


@pytest.mark.parametrize("first_back", [0, 1])
def test_an_extension_outlasts_a_flush(puppet, redis, first_back):
    runners = [puppet(redis, "a", total=1), puppet(redis, "b", total=3, earlier=[1])]
    for runner in runners:
        runner.end(runner.take())
    redis.client.flushall()
    runners[first_back].report()
    runners[not first_back].report()
    assert [runner.report().counts for runner in runners] == [counts(pending=1, done=2)] * 2


def test_the_last_result_is_heard_by_those_who_wait_for_it(puppet, redis):
    last, waiting = puppet(redis, "a", total=1), puppet(redis, "b", total=1)
    attempt, rings = last.take(), []
    waiting.state.listen_for_the_end(lambda: rings.append(1))
    until(lambda: len(rings) == 1)  # for the subscription itself
    last.end(attempt)
    last.report()
    until(lambda: len(rings) == 2)


def test_a_sweep_is_shown_for_a_while_and_kept_for_longer(puppet, redis):
    runner = puppet(redis, "a")
    runner.end(runner.take(), "failed")
    runner.report(leaving=True)
    assert all(redis.client.pttl(key) > 80 * 86400_000 for key in redis.client.keys("*"))
    index = f"{redis.keys.prefix}sweeps"
    assert len(active_sweeps(runner.machine)) == 1
    redis.client.zincrby(index, -901_000, redis.client.zrange(index, 0, 0)[0])
    assert active_sweeps(runner.machine) == []


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_each_trial_ends_up_counted_once(puppet, redis, seed):
    chance, total = random.Random(seed), 25
    runners = [puppet(redis, host, total=total) for host in "abc"]
    for _ in range(150):
        runner, dice = chance.choice(runners), chance.random()
        if dice < 0.4:
            runner.take()
        elif dice < 0.8 and runner.journal.running:
            state = chance.choice(["done", "done", "failed", "pending"])
            runner.end(chance.choice(runner.journal.running), state)
        elif dice > 0.97:
            redis.client.flushall()
            runner.report()
        elif dice > 0.94:
            runner.state.reopen_failed()
        elif dice > 0.88:
            pass_time(redis, 60)
        else:
            end_hold(redis)

    end_hold(redis)
    for runner in runners * 2:
        for attempt in runner.journal.running:
            runner.end(attempt)
        while attempt := runner.take():
            runner.end(attempt)
    store = SweepStore(runner.machine.connection, "user1", "s")
    attempts, overview = list(store.every_attempt()), store.overview()
    assert sorted(attempt.trial for attempt in attempts) == list(range(total))
    assert overview.counts == counts(**Counter(attempt.state for attempt in attempts))
    assert overview.counts["done"] + overview.counts["failed"] == total
    for host, found in overview.by_host.items():
        assert found == counts(**Counter(a.state for a in attempts if a.host == host))
