"""`admit forget`: what goes, what stays, and when it refuses."""

import json
import time

import pytest
from exporter.harness import Exporter

from admit.machine.machine import Machine
from admit.manage import drains
from admit.model.readings import Readings
from admit.model.runner_notice import RunnerNotice
from admit.store.fleet import Fleet
from admit.store.forgotten import read_forgotten
from admit.store.history import read_history
from admit.store.jobs import JobStore
from admit.views.fleet import fleet_status
from support import until
from support.acl import denials, redis_under_shipped_acl
from support.host import playing
from support.plain import gpu, holder

FORGOTTEN = "admit_host_forgotten_timestamp_seconds"


@pytest.fixture
def head(make_host, redis):
    """Where the admin types, with `machine` for a test's own use of the pool."""
    host = make_host(1, redis)
    with Machine(host.settings(redis_url=redis.url)) as host.machine:
        yield host


def publish(machine, name, *cards, live=False):
    """Stand in for an exporter. The readings of one that is not live are old at once."""
    Fleet(machine.connection).publish(Readings(name, cards, fresh_for=600 if live else 0))


def shown(machine):
    status = fleet_status(machine)
    return [host.host for host in status.hosts], len(status.drains), len(status.runners)


def test_a_dead_host_leaves_the_status_and_its_history_stays(make_host, make_redis):
    server = redis_under_shipped_acl(make_redis)
    head, old = make_host(1, server), make_host(2, server)
    exporter = Exporter(head)
    with Machine(old.settings(redis_url=server.url)) as machine:
        old.admit("run", "--", "true")
        old.admit("drain", "--reason", "for sale")
        tomorrow = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + 86400))
        job = old.admit("submit", "--begin", tomorrow, "--", "true").out.strip()
        publish(machine, old.name, *machine.probe.identify())
        until(lambda: shown(machine) == ([head.name, old.name], 1, 1))
        assert "still holds submitted jobs" in head.refuses("forget", old.name)
        old.stop()
        until(lambda: fleet_status(machine).runners[0].silent)

        said = head.admit("forget", f" {old.name.upper()} ", "--reason", "sold").err
        assert f"forgot {old.name}, and ended 1 drain" in said
        assert "`admit cancel ID --force`" in said
        assert shown(machine) == ([head.name], 0, 0)
        assert not server.client.exists(server.keys.drained_gpus, server.keys.readings(old.name))
        lease, *acts = read_history(machine.connection, 0)
        assert lease.claim.host == old.name
        assert [(act.action, act.detail) for act in acts[1:]] == [
            ("undrain", f"{old.name}: its host was forgotten"),
            ("forget", f"{old.name}: sold"),
        ]
        scrape = exporter.shows(lambda s: s.find(FORGOTTEN, forgotten=old.name))
        assert scrape.value(FORGOTTEN) == pytest.approx(acts[-1].time, abs=5)
        (left,) = json.loads(head.admit("jobs", job, "--json").out)["jobs"]
        assert left["reason"].startswith(f"{old.name} was forgotten")

        head.admit("forget", old.name)
        old.admit("status")  # its own copy of the drain does not come back with it
        publish(machine, old.name, *machine.probe.identify(), live=True)
        assert shown(machine)[:2] == ([head.name, old.name], 0)
    assert denials(server) == set()


def test_it_refuses_a_host_that_reports_or_has_a_lease_under_any_name(head):
    machine = head.machine
    publish(machine, "live", gpu(0), live=True)
    publish(machine, "quiet", gpu(1))
    visitor = holder([gpu(1)], host="a-container")
    assert machine.leases.commit(visitor, [0])
    assert "still reports; stop it" in head.refuses("forget", "live", "--unlisted")
    assert f"run `admit cancel {visitor.id} --force`" in head.refuses("forget", "quiet")
    machine.registry.set_policy("admins", "alice", "")
    assert "only the admins" in head.refuses("forget", "quiet", env=playing("bob"))
    assert {"live", "quiet"} <= set(shown(machine)[0])
    assert read_forgotten(machine.connection) == {}


def test_an_unknown_name_gets_the_known_ones_unless_it_is_said_to_be_unlisted(head):
    publish(head.machine, "gpu1.a.example", gpu(0))
    publish(head.machine, "gpu1.b.example", gpu(1))
    err = head.refuses("forget", "gpu9", status=2)
    assert "only gpu1.a.example, gpu1.b.example; " in err
    assert "--unlisted" in err
    assert "give the whole name" in head.refuses("forget", "gpu1", status=2)
    assert "HOST is empty" in head.refuses("forget", " ", "--unlisted", status=2)
    head.admit("forget", "gpu9", "--unlisted")
    assert list(read_forgotten(head.machine.connection)) == ["gpu9"]


def test_a_renamed_machine_keeps_its_lease_and_its_drain(head):
    machine, card = head.machine, gpu(0)
    publish(machine, "before", card)
    drains.drain(machine, "before", None, "noisy", gpus=(card.uuid,))
    assert machine.leases.commit(holder([card], host="before"), [0])
    publish(machine, "after", card, live=True)
    head.admit("forget", "before")
    assert Fleet(machine.connection).hosts() == ["after"]
    assert len(machine.registry.drains("before")) == len(list(machine.registry.everything())) == 1
    assert list(read_forgotten(machine.connection)) == ["before"]
    assert shown(machine)[0] == ["after"]


def test_a_namesake_goes_alone(head):
    machine, ours, theirs = head.machine, gpu(0), gpu(1, uuid="GPU-1a2b3c4d-0000")
    publish(machine, "twin", ours, live=True)
    publish(machine, "twin", theirs)
    kept = drains.drain(machine, "twin", None, None, gpus=(ours.uuid,))
    drains.drain(machine, "twin", None, None, gpus=(theirs.uuid,))
    assert machine.leases.commit(holder([ours], host="twin"), [0])
    JobStore(machine.connection, "alice").beat(RunnerNotice("1" * 12, "twin", user="alice"), "")
    head.admit("forget", "twin~1a2b3c4d")
    assert shown(machine) == (["twin"], 1, 1)
    assert [drain.id for drain in machine.registry.drains("twin")] == [kept.id]
    assert read_forgotten(machine.connection) == {}


def test_with_no_redis_this_hosts_exporter_tells_prometheus(host):
    exporter = Exporter(host)
    assert "run this on another" in host.refuses("forget", host.name, status=2)
    before = time.time()
    host.admit("forget", 'gpu"2')
    scrape = exporter.shows(lambda s: s.find(FORGOTTEN, forgotten='gpu"2'))
    assert before - 1 <= scrape.value(FORGOTTEN) <= time.time() + 1
