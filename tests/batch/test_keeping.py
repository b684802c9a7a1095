"""How a job that is offered to several hosts keeps cards, preempts, and picks its host."""

import pytest

from support import until
from support.submitting import becomes, submit_held


def keepers(lab):
    """For each host, whether its waiter may keep cards. None while it has none."""
    found = ([host.read_waiter(c) for c in host.scan().waiters] for host in lab.hosts)
    return [waiters[0].wait.may_keep if any(waiters) else None for waiters in found]


def test_it_keeps_on_the_host_with_least_in_its_way_that_is_not_drained(make_lab, redis):
    lab = make_lab(gpus=2)
    first, second = lab.hosts
    redis.client.hset(redis.keys.policy, "hold_after", "0")
    first.hold("endless", "--devices", 0)
    second.hold("limited", "--devices", 0, "--time-limit", "1h")
    submit_held(lab.login, "large", "--on", "any", "-n", 2, ledger=first.ledger)
    until(lambda: keepers(lab) == [False, True])
    assert [bool(host.devices()[1]["kept_for"]) for host in lab.hosts] == [False, True]
    second.admit("drain", "--devices", 1)
    until(lambda: keepers(lab) == [True, False])


def test_it_preempts_on_one_host_only(make_lab):
    lab = make_lab()
    victims = [host.hold("victim", "--preemptible") for host in lab.hosts]
    sent = submit_held(lab.login, "job", "--on", "any", ledger=lab.hosts[0].ledger)
    taker = becomes(lab.login, sent, "running")["host"]
    until(lambda: keepers(lab) == [None, None])
    for host, victim in zip(lab.hosts, victims, strict=True):
        assert (victim.ends() == 124) if host.name == taker else (victim.poll() is None)


@pytest.mark.soak
def test_the_fullest_host_with_room_takes_it(make_lab):
    """Which host is first is a matter of timing, so this is for a quiet machine."""
    lab = make_lab(gpus=8)
    lab.hosts[1].hold("holder", "-n", 5)
    for tag in ("a", "b", "c"):
        sent = submit_held(lab.login, tag, "--on", "any", ledger=lab.hosts[0].ledger)
        assert becomes(lab.login, sent, "running")["host"] == lab.hosts[1].name
