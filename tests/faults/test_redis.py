"""What a job and a request do while Redis, or the way to it, is failing."""

from faults.checks import FAIL, ONE_CARD, UNSEEN, WAIT, finishes, holds_lease, starts
from faults.faults_of_redis import short_of_memory
from support import until
from support.proxy import is_commit


def test_by_default_jobs_start_in_an_outage_and_register_afterwards(make_host, redis):
    host = make_host(1, redis)
    redis.kill()
    first = host.hold("first").says("going on by this host's claims")
    second = host.wait_in_line("second")
    assert "held by" in second.err
    redis.start()
    holds_lease(redis, first)
    finishes(host, "first", first)
    finishes(host, "second", second)
    assert host.ledger.overlaps() == 0
    assert redis.live_keys() == []
    host.assert_clean()


def test_a_request_can_wait_for_redis_without_holding_up_those_that_dont(make_host, redis):
    host = make_host(1, redis)
    redis.kill()
    patient = host.queue("patient", env=WAIT).says("waiting for it")
    host.admit("run", "true")
    assert host.ledger.runs() == []
    redis.start()
    starts(host, "patient", patient)
    assert list(redis.leases().values()) == [patient.id]


def test_a_request_can_fail_in_an_outage_while_a_running_job_goes_on(make_host, redis, patience):
    host = make_host(1, redis)
    running = host.hold("running", "--ttl", "1s", env=FAIL)
    queued = host.wait_in_line("queued", env=FAIL)
    redis.kill()
    assert "set on_outage to local or wait" in host.refuses("run", "true", env=FAIL)
    assert queued.ends() == 125
    until(lambda: "the job goes on" in running.err or running.poll(), patience)
    finishes(host, "running", running)


def test_a_lease_comes_back_after_each_kind_of_loss(make_host, redis, patience):
    host = make_host(1, redis)
    holder = host.hold("holder", "--ttl", "1s")

    redis.client.flushall()
    redis.client.script_flush()
    holds_lease(redis, holder, patience)

    redis.kill()
    holder.says("the job goes on")
    redis.start()
    holds_lease(redis, holder.says("Redis is back"))

    with short_of_memory(redis, "volatile-lru"):
        until(lambda: not redis.leases())
    holds_lease(redis, holder)
    finishes(host, "holder", holder)
    assert redis.live_keys() == []


def test_a_full_redis_still_renews_and_releases(make_host, redis):
    host = make_host(2, redis)
    holder = host.hold("holder", "--ttl", "6s")

    def deadline():
        return redis.client.zscore(redis.keys.deadlines, holder.id) or 0

    with short_of_memory(redis, "noeviction"):
        before = deadline()
        until(lambda: deadline() > before)
        assert "going on by this host's claims" in host.admit("run", "true").err
        finishes(host, "holder", holder)
        assert redis.leases() == {}


def test_a_commit_whose_reply_is_lost_is_sent_again(make_host, redis, proxy):
    host = make_host(1, proxy)
    proxy.drops_reply_to = lambda request: is_commit(request) and not proxy.dropped
    holder = host.hold("holder", env=FAIL)
    assert proxy.dropped == 1
    assert list(redis.leases().values()) == [holder.id]


def test_a_commit_that_lands_late_does_not_block_its_own_request(make_host, redis, proxy):
    host = make_host(1, proxy)
    host.admit("run", "true")  # so that Redis knows the script
    proxy.holds = is_commit
    patient = host.queue("patient", "--ttl", "1h", env=WAIT).says("waiting for it")
    proxy.heal()
    starts(host, "patient", patient)
    finishes(host, "patient", patient)
    assert redis.leases() == {}


def test_a_commit_that_lands_after_its_job_has_ended_leases_nothing(make_host, redis, proxy):
    host = make_host(1, proxy)
    host.admit("run", "true")  # so that Redis knows the script
    proxy.holds = is_commit
    holder = host.hold("holder", "--ttl", "1h")
    holds_lease(redis, holder)
    finishes(host, "holder", holder)
    proxy.heal()
    until(lambda: proxy.delivered_late and len(redis.client.client_list()) == 1)
    assert redis.leases() == {}, "a late commit took a lease"


def test_a_release_that_redis_missed_is_made_up_by_the_next_job(make_host, redis, proxy):
    host = make_host(1, proxy)
    holder = host.hold("holder", "--ttl", "1h")
    proxy.holds = lambda request: b":history" in request
    finishes(host, "holder", holder)
    assert list(redis.leases().values()) == [holder.id]
    host.admit("run", "--no-wait", "true", env={"ADMIT_REDIS_URL": redis.url})
    assert redis.leases() == {}
    host.assert_clean()


def test_containers_that_lose_redis_can_overlap_and_the_first_job_is_told(make_host, redis, proxy):
    """The stated limit: with no shared folder, no lease and no context, no guard is left."""
    one = make_host(ONE_CARD, proxy)
    other = make_host(redis=redis, like=one)
    cut_off = one.hold("cut off", "--ttl", "1s", job_options=UNSEEN)
    proxy.holds = lambda request: True
    until(lambda: not redis.leases())
    other.hold("second")
    proxy.heal()
    cut_off.says("give all containers one claim folder")
    assert cut_off.poll() is None


def test_a_request_that_waits_for_a_full_redis_does_so_quietly(make_host, redis):
    host = make_host(1, redis)
    with short_of_memory(redis, "noeviction"):
        patient = host.admit("run", "--max-wait", "4s", "true", env=WAIT, status=75)
    assert patient.err.count("waiting for it") == 1
    assert "Redis is back" not in patient.err
