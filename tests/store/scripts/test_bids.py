"""Runners' bids: each runner ends up with everyone's, though Redis sends it only the changes."""

import random

import pytest

from admit.model.job import Bid, Bids
from admit.store import bids
from admit.store.bids import BidExchange
from admit.store.connection import Connection
from support import until


@pytest.fixture
def post(redis, monkeypatch):
    """Exchange a runner's bid for the kind `k`, and return all that it then knows for that kind."""
    monkeypatch.setattr(bids, "SILENT_AFTER", 600)
    monkeypatch.setattr(bids, "_EXCHANGES_PER_FULL_READING", 10**9)
    connection, runners = Connection(redis.url, "default"), {}

    def exchange(runner, bid, host=None):
        own = Bids(host or runner, () if bid is None else (Bid("k", bid),))
        board = runners.setdefault(runner, BidExchange(connection, "vision"))
        return board.exchange(runner, own).get("k", {})

    return exchange


def test_each_runner_knows_the_latest_bids_however_many_changes_it_has_missed(post):
    draw, names, standing = random.Random(1), [f"node{n}" for n in range(32)], {}
    for _ in range(500):
        name = draw.choices(names, range(1, 33))[0]
        standing[name] = draw.choice([None, 1, 2, 3])
        assert post(name, standing[name]) == {k: v for k, v in standing.items() if v}


def test_while_nothing_changes_a_runner_is_sent_no_more_among_32_than_among_2(post, redis):
    def bytes_sent(count):
        for _ in range(2):
            for number in range(count):
                post(f"node{number}", 1)
        before = redis.client.info("stats")["total_net_output_bytes"]
        for _ in range(40):
            assert len(post("node1", 1)) == count
        return redis.client.info("stats")["total_net_output_bytes"] - before

    few = bytes_sent(2)
    assert bytes_sent(32) < 1.2 * few


def test_a_silent_runners_bids_lapse_and_count_again_when_it_is_back(post, monkeypatch):
    monkeypatch.setattr(bids, "SILENT_AFTER", 0.5)
    post("node1", 1)
    until(lambda: post("node2", 2) == {"node2": 2})
    monkeypatch.setattr(bids, "SILENT_AFTER", 60)
    post("node2", 2)
    assert post("node1", 1) == post("node2", 2) == {"node1": 1, "node2": 2}


def test_after_redis_has_lost_the_bids_none_that_is_out_of_date_stays(post, redis):
    for name in ("node1", "node2", "node3", "node1"):
        post(name, 1)
    redis.client.delete(redis.keys.job_bids("vision"))
    post("node2", 5)
    assert post("node1", 1) == post("node2", 5) == {"node1": 1, "node2": 5}


def test_of_two_runners_on_one_host_the_lower_bid_counts(post):
    post("first", 3, host="node1")
    post("second", 1, host="node1")
    assert post("first", 4, host="node1") == post("second", 1, host="node1") == {"node1": 1}
