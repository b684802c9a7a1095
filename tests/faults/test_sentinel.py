"""A failover of the deployment in deploy/redis."""

import pytest

from faults.checks import WAIT, finishes, holds_lease, starts
from faults.sentinel import SentinelPool
from support import until
from support.acl import denials


@pytest.fixture
def pool(scratch):
    pool = SentinelPool(scratch / "sentinel")
    try:
        until(pool.start().can_fail_over)
        yield pool
    finally:
        pool.kill()


def test_a_job_and_its_queue_follow_a_failover_that_loses_the_lease(make_host, pool):
    host = make_host(1, pool)
    host.env |= WAIT
    holder = host.hold("holder", "--ttl", "3s")
    waiter = host.wait_in_line("waiter")
    old, new = pool.servers
    holds_lease(new, holder)

    pool.sentinels[0].kill()  # the first in the URL, as when the primary's machine dies
    old.kill()
    new.client.config_set("replica-read-only", "no")
    new.client.flushall()  # as if replication had lagged
    new.client.config_set("replica-read-only", "yes")
    holder.says("the job goes on")
    pool.wait_for_successor(old)

    holds_lease(new, holder.says("Redis is back"))
    finishes(host, "holder", holder)
    starts(host, "waiter", waiter)
    assert list(new.leases().values()) == [waiter.id]
    assert denials(new) == set()
    for password in pool.passwords.values():
        assert password not in holder.err + waiter.err


def test_a_job_follows_a_planned_failover_that_leaves_the_old_primary_up(make_host, pool):
    host = make_host(1, pool)
    holder = host.hold("holder", "--ttl", "1s")
    old, new = pool.servers
    pool.sentinels[-1].client.execute_command("SENTINEL", "FAILOVER", "admit")
    pool.wait_for_successor(old)
    new.client.flushall()
    holds_lease(new, holder, seconds=60)
    finishes(host, "holder", holder)
    assert new.leases() == {}


def test_a_mistake_in_the_url_is_an_error_and_no_outage(make_host, pool):
    host = make_host(1)
    mistakes = {
        pool.url + "x": "refused the password",
        pool.url.partition("?")[0]: "sentinel_password",
        pool.url.replace("@", "x@"): "refused the user or password",
        pool.url.replace("/admit?", "/other?"): "know no service 'other'",
    }
    for url, complaint in mistakes.items():
        assert complaint in host.refuses("run", "true", env={"ADMIT_REDIS_URL": url})
