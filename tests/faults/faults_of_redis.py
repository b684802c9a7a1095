"""Faults of Redis and of the network. Like every fault, each takes a `faults.weather.Strike`."""

import contextlib
import random

from admit.store.connection import TIMEOUT


@contextlib.contextmanager
def _server(strike):
    with strike.site.redis_lock, strike.landed():
        yield strike.site.redis


def redis_restarted_with_its_data(strike):
    with _server(strike) as redis:
        redis.kill()
        strike.last()
        redis.start()


def redis_restarted_empty(strike):
    with _server(strike) as redis:
        redis.kill()
        redis.erase()
        strike.last()
        redis.start()


def redis_restored_from_an_old_snapshot(strike):
    with strike.site.redis_lock:
        snapshot = strike.site.redis.snapshot()
    strike.last(2)
    with _server(strike) as redis:
        redis.restore(snapshot)


def redis_flushed(strike):
    with _server(strike) as redis:
        redis.client.flushall()


def redis_scripts_flushed(strike):
    with _server(strike) as redis:
        redis.client.script_flush()


def redis_frozen(strike):
    with _server(strike) as redis, redis.frozen():
        strike.last(TIMEOUT)


def redis_out_of_memory(strike):
    with _server(strike) as redis, short_of_memory(redis, "noeviction"):
        strike.last()


def redis_evicting(strike):
    policy = strike.rng.choice(["volatile-lru", "allkeys-random"])
    with _server(strike) as redis, short_of_memory(redis, policy):
        strike.last()


def replies_dropped(strike):
    luck = random.Random(strike.rng.random())
    with _network(strike) as proxy:
        proxy.drops_reply_to = lambda request: luck.random() < 0.4
        strike.last()


def replies_delayed(strike):
    delay = strike.rng.choice([0.05, 0.5, TIMEOUT + 0.2])
    with _network(strike) as proxy:
        proxy.reply_delay = delay
        strike.last()


def host_cut_off(strike):
    with _network(strike) as proxy:
        proxy.holds = lambda request: True
        strike.last(TIMEOUT)


def host_cut_off_from_ssh_too(strike):
    site = strike.site
    host, proxy = strike.rng.choice(list(zip(site.hosts, site.proxies, strict=True)))
    with strike.landed(refuses="can't reach it"):
        site.network.stop(host)
        proxy.holds = lambda request: True
        strike.last(TIMEOUT)
        proxy.heal()
        with strike.crowd.lock:
            site.network.start(host)


def sentinel_failover(strike):
    pool = strike.site.redis
    if strike.find(lambda: [True] * pool.can_fail_over(), seconds=60):
        with strike.landed():
            old = pool.primary
            old.kill()
            pool.wait_for_successor(old)
            old.start()


@contextlib.contextmanager
def short_of_memory(redis, policy):
    redis.client.config_set("maxmemory-policy", policy)
    redis.client.config_set("maxmemory", 1)
    try:
        yield
    finally:
        redis.client.config_set("maxmemory", 0)
        redis.client.config_set("maxmemory-policy", "noeviction")


@contextlib.contextmanager
def _network(strike):
    proxy = strike.rng.choice(strike.site.proxies)
    with strike.landed():
        yield proxy
        proxy.heal()


KEEPING_DATA = [
    redis_restarted_with_its_data,
    redis_scripts_flushed,
    redis_frozen,
    redis_out_of_memory,
    replies_dropped,
    replies_delayed,
    host_cut_off,
]
LOSING_DATA = [
    redis_restarted_empty,
    redis_restored_from_an_old_snapshot,
    redis_flushed,
    redis_evicting,
]
