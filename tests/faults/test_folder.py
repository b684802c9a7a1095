"""A claim folder that is full, read-only or tampered with."""

import os
import signal

import pytest

from faults import disk
from faults.checks import ANY_USER, ONE_CARD, UNSEEN, finishes, starts, stopped
from support import until
from support.host import job


@pytest.mark.parametrize(
    ("fault", "cause", "fix"),
    [(disk.full, "No space left", "free some space"), (disk.read_only, "denied", "chmod 1777")],
    ids=["full", "read-only"],
)
def test_an_unwritable_folder_turns_only_newcomers_away(
    make_host, on_small_disk, fault, cause, fix
):
    host = make_host(ONE_CARD)
    if fault is disk.full:
        on_small_disk(host)
    holder = host.hold("holder", user=ANY_USER)
    waiter = host.wait_in_line("waiter", user=ANY_USER)
    with fault(host.lock_dir):
        refusal = host.refuses("run", "true", user=ANY_USER)
        assert cause in refusal
        assert fix in refusal
        assert host.states(user=ANY_USER) == ["leased"]
        with next(host.lock_dir.glob("*.hold")).open():  # or its removal would make room
            finishes(host, "holder", holder)
            waiter.says(cause)
    starts(host, "waiter", waiter)
    finishes(host, "waiter", waiter)
    assert host.ledger.overlaps() == 0


def test_a_lease_guards_a_card_until_its_deleted_claim_is_back(make_host, redis):
    host = make_host(1, redis)
    holder = host.hold("holder", "--ttl", "1h", job_options=UNSEEN)
    (claim,) = host.lock_dir.glob("*.hold")
    with stopped(holder):
        claim.unlink()
        assert "held by" in host.refuses("run", "--no-wait", "true", status=75)
    until(lambda: holder.id in host.scan().holders)
    redis.kill()
    assert "held by" in host.admit("run", "--no-wait", "true", status=75).err


def test_another_users_dead_claim_blocks_nobody(make_host, redis, users):
    host = make_host(1, redis)
    victim = host.hold("victim", "--ttl", "1h", user=users[0])
    dead_waiter = host.wait_in_line("dead waiter", user=users[0])
    heir = host.wait_in_line("heir", user=users[1])
    host.kill_stand_ins()
    dead_waiter.kill()
    os.killpg(victim.pid, signal.SIGKILL)
    starts(host, "heir", heir)
    finishes(host, "heir", heir)
    assert redis.leases() == {}
    assert list(host.lock_dir.glob("*.hold")), "the folder is sticky, so the file must stay"
    host.admit("run", "true", user=users[0])
    assert not list(host.lock_dir.glob("*.hold"))


def test_a_sweep_sits_out_an_unwritable_folder(make_host):
    host = make_host(ONE_CARD)
    trial = job(tag="trial{trial}", until=host.folder / "trial{trial}.done")
    options = "--name", "s", "--count", "2", "--parallel", "1"
    sweep = host.start("sweep", *options, "--", *trial, user=ANY_USER)
    starts(host, "trial0", sweep)
    with disk.read_only(host.lock_dir):
        host.finish("trial0")
        sweep.says("denied")
    finishes(host, "trial1", sweep)


def test_a_deleted_claim_does_not_outlast_its_wrapper_and_stand_in(make_host):
    """The stated limit: the job has the lock of the old file, so only the live check is left."""
    host = make_host(ONE_CARD)
    wrapper = host.hold("orphan")
    next(host.lock_dir.glob("*.hold")).unlink()
    until(lambda: host.scan().holders and list((host.folder / "ctx").glob("GPU-*")))
    host.kill_stand_ins()
    wrapper.kill()
    wrapper.wait()
    assert "in use outside admit" in host.refuses("run", "--no-wait", "true", status=75)
