"""A driver that loses a card, hangs or crashes, and MIG that changes under the queue."""

import pytest

from faults.checks import ONE_CARD, THREE_CARDS, TWO_CARDS, WAIT, finishes, starts
from faults.faults_of_hosts import GPU_IS_LOST
from support import until
from support.proxy import is_commit

IMPATIENT = {"ADMIT_DRIVER_TIMEOUT": "2s"}
FAILURES = pytest.mark.parametrize(
    ("failure", "complaint"),
    [('delay = "1h"', "did not answer"), ("crash = true", "crashed")],
    ids=["hang", "crash"],
)


def test_a_card_lost_under_a_job_ends_nothing_and_is_not_handed_on(make_host, patience):
    host = make_host(ONE_CARD)
    holder = host.hold("holder")
    waiter = host.wait_in_line("waiter")
    host.set_machine(f"{ONE_CARD}[[fault]]\ngpu = 0\nerror = {GPU_IS_LOST}")
    finishes(host, "holder", holder)
    until(lambda: "fallen off the bus" in waiter.err or host.ledger.runs("waiter"), patience)
    assert not host.ledger.runs("waiter"), "a lost card was handed out"
    assert host.states() == ["unhealthy"]
    host.set_machine(ONE_CARD)
    starts(host, "waiter", waiter)


@FAILURES
def test_a_failing_driver_turns_only_newcomers_away(make_host, failure, complaint):
    host = make_host(ONE_CARD)
    holder = host.hold("holder", "--idle-timeout", "1h")
    waiter = host.wait_in_line("waiter", env=IMPATIENT)
    host.set_machine(f"{ONE_CARD}[[fault]]\n{failure}")
    newcomer = host.start("run", "true", env=IMPATIENT)
    finishes(host, "holder", holder)
    waiter.says(complaint)
    assert newcomer.ends() == 125
    assert complaint in newcomer.err
    host.set_machine(ONE_CARD)
    starts(host, "waiter", waiter)
    finishes(host, "waiter", waiter)
    host.assert_clean()


@FAILURES
def test_one_failing_card_is_passed_over_until_it_recovers(make_host, failure, complaint):
    host = make_host(f"{TWO_CARDS}[[fault]]\ngpu = 0\n{failure}")
    host.env |= IMPATIENT
    holder = host.hold("holder")
    assert host.running("holder").uuids == [host.uuids[1]]
    waiter = host.wait_in_line("waiter").says("GPU 0 not answering")
    host.set_machine(TWO_CARDS)
    assert starts(host, "waiter", waiter).uuids == [host.uuids[0]]
    finishes(host, "holder", holder)


@FAILURES
def test_the_one_sound_card_of_three_is_granted(make_host, failure, complaint):
    faults = "".join(f"[[fault]]\ngpu = {index}\n{failure}\n" for index in (0, 1))
    host = make_host(THREE_CARDS + faults)
    host.env |= IMPATIENT
    holder = host.queue("holder")
    assert starts(host, "holder", holder).uuids == [host.uuids[2]]
    host.set_machine(f"{THREE_CARDS}{faults}[[fault]]\ngpu = 2\n{failure}")
    assert complaint in host.refuses("run", "true")


def test_a_waiter_gets_an_instance_of_the_layout_that_replaces_the_one_it_saw(make_host):
    host = make_host('[[gpu]]\nmig = ["7g.80gb"]\nprocess = [{ slot = 0, memory = "1G" }]')
    anything = host.wait_in_line("anything", "--mig", "any")
    that_shape = host.wait_in_line("that shape", "--mig", "7g.80gb")
    host.set_machine("[[gpu]]\nmig = []")
    anything.says("not visible from here")
    host.set_machine('[[gpu]]\nmig = ["3g.40gb", "3g.40gb"]')
    assert starts(host, "anything", anything).uuids[0] in host.uuids[1:]
    assert that_shape.ends() == 125
    assert "has no 7g.80gb MIG instance" in that_shape.err


def test_a_layout_that_changes_between_the_plan_and_the_live_check(make_host, redis, proxy):
    host = make_host('[[gpu]]\nmig = ["7g.80gb"]', proxy)
    proxy.holds = is_commit
    waiter = host.queue("waiter", "--mig", "any", env=WAIT)
    until(lambda: proxy.held)
    host.set_machine('[[gpu]]\nmig = ["3g.40gb"]')
    proxy.heal()
    assert starts(host, "waiter", waiter).uuids == host.uuids[1:]
    assert list(redis.leases()) == host.uuids[1:]


def test_a_job_whose_card_cannot_be_read_is_not_taken_for_idle(make_host):
    """A job on the sound card starts later and is idle, so its end shows that time is up."""
    host = make_host(TWO_CARDS)
    unreadable = host.hold("unreadable", "--idle-timeout", "2s", "--devices", "0")
    host.set_machine(f"{TWO_CARDS}[[fault]]\ngpu = 0\nerror = {GPU_IS_LOST}")
    host.admit("run", "--idle-timeout", "3s", "sleep", "600", status=124)
    finishes(host, "unreadable", unreadable)
