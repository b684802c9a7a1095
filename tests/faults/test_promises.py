"""The parts of the promises that need an exact order of events, which a storm can't arrange."""

import os
import signal
import sys
import time
from dataclasses import replace

import psutil

from admit.claims.folder import ClaimFolder
from admit.gpu.simulator.contexts import open_context
from admit.model.claim import Claim
from admit.util.ids import new_id
from faults.checks import ONE_CARD, UNSEEN, WAIT, finishes, starts, starts_soon_after, stopped
from support import until
from support.host import job
from support.proxy import is_commit


def test_an_outsider_who_comes_after_the_plan_keeps_the_card(make_host, redis, proxy):
    host = make_host(ONE_CARD, proxy)
    proxy.holds = is_commit
    late = host.queue("late", env=WAIT)
    until(lambda: proxy.held)
    context = open_context(host.folder / "ctx", host.uuids[0], 1 << 30)
    proxy.heal()
    until(lambda: "outside admit" in late.err or host.ledger.runs())
    assert not host.ledger.runs(), "a job started beside an outsider"
    os.close(context)
    starts(host, "late", late)


def test_a_rival_who_comes_after_the_plan_keeps_the_card(make_host, redis, proxy):
    """Neither has a lease that the other could see, so only the second scan parts them."""
    host = make_host(1, proxy)
    proxy.holds = lambda request: b":drains:" in request  # the look, between scan and claim
    late = host.queue("late")
    until(lambda: proxy.held)
    with stopped(late):
        host.hold("rival", env={"ADMIT_REDIS_URL": ""}, job_options=UNSEEN)
        proxy.heal()
    until(lambda: "held by" in late.err or host.ledger.runs("late"))
    assert not host.ledger.runs("late"), "two jobs hold one card"


def test_a_job_outlives_its_wrapper_and_keeps_its_card(make_host):
    host = make_host(1)
    wrapper = host.hold("orphan", job_options=UNSEEN)
    host.kill_stand_ins()
    wrapper.kill()
    wrapper.wait()
    assert host.start("run", "--no-wait", "true").ends() == 75, "the card was given away"


def test_a_job_that_lacks_the_lock_outlives_its_wrapper_and_keeps_its_card(make_host):
    host = make_host(1)
    close_descriptors = (
        "import os, sys; os.closerange(3, 1024); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = sys.executable, "-c", close_descriptors, *job(tag="orphan", **UNSEEN)
    wrapper = host.start("run", "--", *command)
    host.running("orphan")
    # A stand-in that the guards' test has disabled ends at once, and stays as a zombie.
    until(lambda: any(child.name() == "sh" for child in psutil.Process(wrapper.pid).children()))
    wrapper.kill()
    wrapper.wait()
    assert host.start("run", "--no-wait", "true").ends() == 75, "the card was given away"


def test_a_request_that_cannot_be_met_fails_at_once(host):
    request = host.start("run", "-n", "3", "true")
    until(lambda: request.err)
    assert "has only 2 devices" in request.err, "it did not fail"
    assert request.ends() == 125


def test_a_release_wakes_the_next_waiter_by_an_event(make_host, patience):
    host = make_host(1)
    host.hold("holder", job_options=UNSEEN)
    waiter = host.start_python(_DEAF_TO_TIME).says("is waiting")
    os.kill(host.running("holder").pid, signal.SIGTERM)
    until(lambda: waiter.poll() is not None, patience, lambda: "the waiter was never woken")
    assert waiter.returncode == 0, waiter.err


_DEAF_TO_TIME = """
import admit
from admit.admission.queue_entry import QueueEntry

sleep = QueueEntry.sleep


def sleep_until_rung(entry, *arguments):
    sleep(entry, *arguments)
    entry.wake_at += 3600


QueueEntry.sleep = sleep_until_rung
admit.acquire()
"""


def test_a_card_that_is_freed_with_no_ring_is_taken_within_3_seconds(make_host):
    host = make_host(ONE_CARD)
    outsider = host.spawn(*job(tag="outsider", until=host.folder / "outsider.done"))
    until(lambda: host.states() == ["busy"])
    host.wait_in_line("next")
    finishes(host, "outsider", outsider)
    starts_soon_after(host, "next", host.running("outsider").end)


def test_a_dead_holders_lease_is_taken_back_at_once(make_host, redis):
    host = make_host(1, redis)
    victim = host.hold("victim", "--ttl", "1h", job_options=UNSEEN)
    host.kill_stand_ins()
    os.killpg(victim.pid, signal.SIGKILL)
    until(lambda: host.scan().dead)
    assert host.start("run", "--no-wait", "true").ends() == 0, "the card waits for the TTL"


def test_a_stopped_waiter_is_passed_and_keeps_its_place(make_host, patience):
    host = make_host(1)
    host.hold("holder")
    first, second, _ = (host.wait_in_line(tag) for tag in ("first", "second", "third"))
    with stopped(first):
        host.finish("holder")
        until(lambda: host.ledger.runs("second"), patience, lambda: "the queue is held up")
    folder = ClaimFolder(host.lock_dir)
    until(lambda: not any(claim.wait.unresponsive for claim in folder.live_waiters(folder.scan())))
    finishes(host, "second", second)
    finishes(host, "first", first)
    assert [run.tag for run in host.ledger.runs()][:3] == ["holder", "second", "first"]


def test_small_jobs_cannot_starve_a_large_one(make_host, redis):
    host = make_host(2, redis)
    redis.client.hset(redis.keys.policy, "hold_after", 0)
    small = host.hold("small")
    large = host.wait_in_line("large", "-n", "2")
    assert host.start("run", "--no-wait", "true").ends() == 75, "a later job took the free card"
    finishes(host, "small", small)
    assert len(starts(host, "large", large).uuids) == 2


def test_what_a_claim_says_is_neither_run_nor_signalled(make_host):
    """A claim names a bystander's pid, which NVML lists too, and has a command for a name."""
    host = make_host(ONE_CARD)
    bystander, marker = host.spawn("sleep", "600"), host.folder / "marker"
    host.set_machine(f'{ONE_CARD}process = [{{ pid = {bystander.pid}, memory = "1G" }}]')
    folder = ClaimFolder(host.lock_dir)
    folder.open()
    pids = {"pid": bystander.pid, "holder_pid": bystander.pid}
    claim = Claim(new_id(), name=f"$(touch {marker})", devices=(host.uuids[0],)).changed(**pids)
    file = folder.post(replace(claim, started_at=time.time()))
    assert "$(touch" in host.refuses("run", "--no-wait", "true", status=75)
    host.admit("status")
    host.start("cancel", "--force", claim.id).ends()
    file.close()
    folder.close()
    host.refuses("run", "--no-wait", "true", status=75)  # this removes it
    assert bystander.poll() is None, "a stored pid was signalled"
    assert not marker.exists(), "a stored name was run"


def test_input_that_may_be_misread_runs_no_trial(host):
    sweep = host.start("sweep", "--name", "s", "--grid", "x=0.1 0.01", *job(tag="{x}"))
    sweep.ends()
    assert not host.ledger.runs(), "a misread value ran"
    assert "--literal" in sweep.err
