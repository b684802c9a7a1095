"""What a waiting `admit run` says of quicker ways to start."""

import queue
from dataclasses import replace

import pytest
from exporter.harness import Exporter

from admit.job import hints
from admit.machine.machine import Machine
from admit.model.claim import DRAIN, EVERY_DEVICE, Claim
from admit.model.device import Process
from admit.model.readings import KeptDevice, LeaseObservation, Readings
from admit.model.request import parse_request
from admit.store.fleet import Fleet
from admit.util.units import GIB
from admit.views.elsewhere import SAMPLED_HOSTS, hosts_with_room
from support import until
from support.plain import gpu, holder, waiter


@pytest.fixture
def machine(host, redis):
    said = queue.Queue()
    with Machine(host.settings(redis_url=redis.url), said.put) as opened:
        opened.said = said
        yield opened


def publish(machine, name, /, count=1, fresh_for=600.0, sightings=(), **changes):
    devices = tuple(gpu(i, **{"uuid": f"GPU-{name}-{i}"} | changes) for i in range(count))
    Fleet(machine.connection).publish(Readings(name, devices, sightings, fresh_for=fresh_for))
    return devices


def asking(**options):
    return replace(waiter([gpu(0)], **options), host="here")


def test_it_names_a_host_with_free_cards(make_host, redis):
    here, there = make_host(1, redis), make_host(2, redis)
    Exporter(there)
    here.hold("first")
    until(lambda: len(here.status("--all")["hosts"]) == 2)
    hint = "suitable devices are free on node1: to run there, add `--on node1`\n"
    assert here.refuses("run", "--no-wait", "true", status=75).endswith(f"(first); {hint}")

    waiting = here.wait_in_line("second").says(f"admit: {hint}")
    here.finish("first", "second")
    assert (waiting.ends(), waiting.err.count("are free")) == (0, 1)


def test_it_names_your_own_reservation_and_no_one_elses(host):
    host.env["ADMIT_SIMULATE_USER"] = "vision"
    host.admit("reserve", "--devices", 0, env={"ADMIT_SIMULATE_USER": "speech"})
    mine = host.admit("reserve", "--devices", 1).id

    def refusal(*options):
        return host.refuses("run", "--no-wait", *options, "true", status=75)

    assert "your own" not in refusal("--devices", 0)
    assert refusal("-n", 2).endswith(f"some of those devices: end it with `admit release {mine}`\n")
    waiting = host.wait_in_line("next").says(f"reservation {mine} has devices for this")
    assert f"`--in {mine}`" in waiting.err
    host.admit("release", mine)
    assert host.running("next")


def test_it_names_a_reservation_that_has_outlasted_a_reboot(make_host, redis):
    host = make_host(1, redis)
    mine = host.admit("reserve").id
    refusal = host.refuses(
        "run", "--no-wait", "true", env={"ADMIT_LOCK_DIR": host.folder / "new"}, status=75
    )
    assert f"`--in {mine}`" in refusal


def test_only_hosts_where_the_request_would_start_are_named(machine):
    publish(machine, "here")
    publish(machine, "container-here", uuid=gpu(0).uuid)
    publish(machine, "silent", fresh_for=0.0)
    publish(machine, "busy", processes=(Process(7, GIB, "C", name="python"),))
    publish(machine, "x;reboot")
    publish(machine, "drained")
    machine.registry.drain(Claim("d" * 12, DRAIN, host="drained", devices=(EVERY_DEVICE,)))
    # Its readings are from before this lease.
    machine.leases.renew(holder(publish(machine, "just-taken"), ttl=600.0))
    assert hosts_with_room(machine, asking()) == []

    publish(machine, "small", count=2, name="NVIDIA T4", memory_total=16 * GIB)
    publish(machine, "large")
    assert hosts_with_room(machine, asking()) == ["large", "small"]
    assert hosts_with_room(machine, asking(n=2)) == ["small"]
    assert hosts_with_room(machine, asking(min_mem="40G")) == ["large"]
    assert hosts_with_room(machine, asking(n=2, model="A100")) == []
    machine.registry.set_policy("max_gpus:user1", "1", "")
    assert hosts_with_room(machine, asking()) == []  # user1 has the lease on just-taken


def test_a_kept_card_is_not_offered(machine):
    devices = publish(machine, "keeping", count=2)
    kept = (KeptDevice(devices[0].uuid, "a" * 12),)
    Fleet(machine.connection).publish(Readings("keeping", devices, kept=kept))
    asked = [asking(), asking(n=2), asking(devices="0")]
    assert [hosts_with_room(machine, claim) for claim in asked] == [["keeping"], [], []]


def test_a_share_is_sent_to_a_card_whose_shares_leave_room(machine):
    share = holder([gpu(0, uuid="GPU-shared-0")], token="shared", ttl=600.0)
    machine.leases.renew(
        replace(share, request=parse_request(share="50G"), share_bytes=(50 * GIB,))
    )
    seen = (LeaseObservation(share.id, "GPU-shared-0", (7,)),)
    working = (Process(7, 50 * GIB, "C", name="python"),)
    publish(machine, "shared", sightings=seen, processes=working, memory_used=50 * GIB)
    asked = [asking(share="10G"), asking(share="40G"), asking()]
    assert [hosts_with_room(machine, claim) for claim in asked] == [["shared"], [], []]


def test_a_large_pool_costs_a_few_calls_and_gives_a_steady_answer(machine, redis):
    for number in range(300):
        publish(machine, f"node{number}")
    first = hosts_with_room(machine, asking())
    for number in range(2 * SAMPLED_HOSTS):  # others are now the latest
        publish(machine, f"node{number}")
    redis.client.config_resetstat()
    assert hosts_with_room(machine, asking(), first) == first
    calls = {name: entry["calls"] for name, entry in redis.client.info("commandstats").items()}
    assert (len(first), calls["cmdstat_evalsha"]) == (3, 4)
    assert calls["cmdstat_get"] <= SAMPLED_HOSTS + 9


def test_it_speaks_only_of_a_change_and_never_of_an_outage(machine, redis, monkeypatch):
    monkeypatch.setattr(hints, "FIRST_AFTER", 0)
    monkeypatch.setattr(hints, "EVERY", 0.01)
    claim = asking()

    def looks():
        return redis.client.info("commandstats").get("cmdstat_zrange", {}).get("calls", 0)

    publish(machine, "node2")
    with hints.Hints(machine, claim.request) as giver:
        giver.begin(claim)
        assert "free on node2:" in machine.said.get(timeout=30)
        so_far = looks()
        until(lambda: looks() > so_far + 3)
        publish(machine, "node1")
        assert "free on node2, node1:" in machine.said.get(timeout=30)
        redis.kill()
        assert giver.best(claim) == ""
        assert machine.said.empty()
