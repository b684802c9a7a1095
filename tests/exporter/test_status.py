"""`admit status`, for this host and for the pool."""

import io
import json
import re
import signal
import time
from dataclasses import replace

import pexpect
import pytest
from rich.cells import cell_len
from rich.console import Console

from admit.cli.render.status import render_status
from admit.machine.machine import Machine
from admit.model.device import Process
from admit.model.readings import LeaseObservation, Readings
from admit.store.fleet import Fleet
from admit.views import describe, fleet
from admit.views.schema import HostStatus, Status
from exporter.harness import GIB
from support import until
from support.host import ADMIT
from support.plain import gpu, holder, instance, waiter

NASTY = "\x1b[2J[red]训练\r\n\u202e"


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture
def machine(host, redis):
    with Machine(host.settings(redis_url=redis.url)) as opened:
        yield opened


def lease(machine, devices, host, **changes):
    claim = holder(devices, host=host, namespace="default", ttl=600.0, **changes)
    machine.leases.renew(claim)
    return claim


def test_the_table_and_the_json_tell_the_same_story(make_host, any_redis):
    host = make_host(
        '[[gpu]]\ncount = 3\n[[gpu]]\nused = "9G"\n[[gpu]]\nneeds_reset = true', any_redis
    )
    host.hold("greedy", "--share", "2G", "--devices", 0, job_options={"gib": 3})
    host.admit("reserve", "--for", "2h30s", "--devices", 1, "--name", NASTY)
    host.admit("drain", "--devices", "0,2", "--reason", "new\afan")
    host.wait_in_line("next", "--devices", 1, "--priority", "low")
    until(lambda: host.devices()[0]["memory_used_bytes"])

    status, table = host.status(), host.admit("status").out
    devices, (queued,) = status["hosts"][0]["devices"], status["queue"]
    assert [d["state"] for d in devices] == ["drained", "leased", "drained", "busy", "unhealthy"]
    (share,), (reservation,) = devices[0]["leases"], devices[1]["leases"]
    assert (share["share_bytes"], share["memory_used_bytes"], share["over_share"]) == (
        2 * GIB,
        3 * GIB,
        True,
    )
    assert (reservation["name"], reservation["pid"], reservation["stale"]) == (NASTY, None, None)
    for words in (
        f"{host.name} (simulated): 0 of 5 free",
        f"{share['id']} over its share: uses 3G",
        f"drained by {share['user']}: new\\x07fan",
        "\\x1b[2J[red]训练\\r\\n\\u202e reserved, 2h",
        "busy 9G/79.6G 0% over 500M of memory in use outside admit",
        "needs a reset",
        f"{queued['user']} next wants 1 GPU at low priority could start within 2h",
        "(GPU 1 reserved by",
    ):
        assert words in squeezed(table)
    assert all(line.isprintable() for line in table.split("\n"))
    assert "??" in host.admit("status", env={"PYTHONIOENCODING": "ascii"}).out


def crowded_status():
    devices = [gpu(0), instance(1, 0), gpu(2, fault="lost", memory_total=None, memory_used=None)]
    claims = [
        holder(devices[:1], name="abcd" * 50),
        holder(devices[1:2], user=NASTY, name="训练" * 30),
    ]
    idle = LeaseObservation(claims[0].id, devices[0].uuid, idle_seconds=3600, idle=True)
    shown = describe.devices(devices, claims, {claims[1].id: "silent"}, [idle])
    hosts = [HostStatus(name, False, shown, time.time(), False) for name in ("h" * 100, NASTY)]
    waiting = replace(waiter(devices, since=time.time()), host="w" * 100)
    first = describe.waiter(waiting, "why " * 40, time.time() + 60)
    return Status(hosts, [first, *(replace(first, id=f"f{number:011}") for number in range(30))])


@pytest.mark.parametrize("width", [34, 40, 60, 80, 200])
def test_nothing_is_lost_or_overflows_in_a_narrow_terminal(width):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    console.print(render_status(crowded_status()), crop=False)
    text = re.sub(r"\x1b\[[0-9;]*m", "", console.file.getvalue())
    assert [line for line in text.split("\n") if cell_len(line.rstrip()) > width] == []
    assert all(line.isprintable() for line in text.split("\n"))
    for words in ("abcd" * 50, "训练" * 30, "stale: idle for 1h", "stale: silent", "and 1 more"):
        assert words.replace(" ", "") in "".join(text.split())


def test_watch_redraws_a_terminal_and_leaves_it_as_it_was(host):
    terminal = pexpect.spawn(
        ADMIT, ["status", "--watch"], env=host.env | {"TERM": "xterm"}, timeout=40
    )
    terminal.expect_exact("2 of 2 free")
    host.hold("train")
    terminal.expect_exact("1 of 2 free")
    terminal.sendintr()
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert b"\x1b[?1049l" in terminal.before  # back from the alternate screen
    assert b"\x1b[?25h" in terminal.before  # with its cursor
    assert terminal.signalstatus == signal.SIGINT


def test_watching_the_pool_outlasts_an_outage(make_host, redis):
    host = make_host(1, redis)
    assert "No host is in this pool yet" in host.admit("status", "--all").out
    watcher = host.start("status", "--all", "--watch", "--json")
    until(lambda: watcher.out)
    redis.kill()
    watcher.says("trying again")
    assert "unreachable" in host.refuses("status", "--all")
    redis.start()
    host.hold("train")
    until(lambda: '"train"' in watcher.out)
    assert json.loads(watcher.out.split("\n")[0]) == {
        key: [] for key in ("hosts", "queue", "runners", "drains", "sweeps", "held", "bookings")
    }


def test_the_pool_needs_redis_and_a_sweep_is_not_a_pool(host):
    assert "admit server" in host.refuses("status", "--all")
    assert "leave out --all" in host.refuses("status", "--all", "--sweep", "lr", status=2)


def test_the_pool_shows_each_host_as_it_shows_itself(make_host, redis, export):
    sliced, bare = (
        make_host('[[gpu]]\nmig = ["3g.40gb", "3g.40gb"]\n[[gpu]]', redis),
        make_host(1, redis),
    )
    exporter = export(sliced, "--idle-after", "1s")
    sliced.hold("resting", "--mig", "any", job_options={"idle": 0})
    sliced.admit("reserve", "--for", "1h", "--name", "no redis", env={"ADMIT_REDIS_URL": ""})
    bare.hold("train")
    bare.wait_in_line("next")
    bare.admit("drain", "--host", sliced.name, "--devices", "0:1", "--reason", "test")
    exporter.shows(lambda s: len(s.stale) == 2 and "drained" in s.states)

    def steady(devices):
        return re.sub(r'"idle_seconds": [0-9.]+', "", json.dumps(devices))

    until(lambda: steady(bare.status("--all")["hosts"][0]["devices"]) == steady(sliced.devices()))
    status = bare.status("--all")
    first, second = status["hosts"]
    assert [d["leases"][0]["stale"] for d in first["devices"] if d["leases"]] == ["idle", "idle"]
    assert [device["utilization_ratio"] for device in first["devices"]] == [0, 0, 0]
    assert (first["simulated"], first["silent"], second["read_at"]) == (True, False, None)
    (device,) = second["devices"]
    assert (device["uuid"], device["index"], device["state"]) == (bare.uuids[0], None, "leased")
    assert [(w["host"], w["name"]) for w in status["queue"]] == [(bare.name, "next")]
    table = squeezed(bare.admit("status", "--all").out)
    assert table.startswith("2 hosts: 3 leased, 1 drained, 1 waiting")
    assert f"{bare.name}: no exporter" in table
    assert "stale: idle for" in table


def test_a_silent_host_shows_its_claims_and_no_readings(make_host, machine, redis):
    devices = (gpu(0, memory_used=GIB), gpu(1))
    lease(machine, devices[:1], "gone")
    Fleet(machine.connection).publish(Readings("gone", devices, fresh_for=0.001))
    (gone,) = until(lambda: [h for h in fleet.fleet_status(machine).hosts if h.silent])
    assert [(d.state, d.memory_used_bytes, d.utilization_ratio) for d in gone.devices] == [
        ("leased", None, None),
        (None, None, None),
    ]
    assert "gone: silent for" in make_host(1, redis).admit("status", "--all").out
    assert fleet.devices_of(machine, "gone") == list(devices)
    assert fleet.devices_of(machine, "never") == []
    assert 0 < redis.client.ttl(redis.keys.readings("gone")) <= 7 * 86400


def test_a_job_that_ended_since_the_reading_is_no_outside_use(machine):
    devices = tuple(gpu(n, memory_used=4 * GIB, processes=(Process(7, 4 * GIB),)) for n in range(3))
    running, ended = lease(machine, devices[:1], "node"), holder(devices[1:2])
    sightings = tuple(
        LeaseObservation(claim.id, claim.devices[0], (7,)) for claim in (running, ended)
    )
    Fleet(machine.connection).publish(Readings("node", devices, sightings))
    shown = fleet.fleet_status(machine).hosts[0].devices
    assert [device.state for device in shown] == ["leased", "free", "busy"]
    assert shown[0].leases[0].memory_used_bytes == 4 * GIB


def test_hosts_come_in_natural_order_and_junk_hides_none(machine, redis):
    for number in (10, 2, 1):
        Fleet(machine.connection).publish(Readings(f"node{number}", (gpu(number),)))
    redis.client.set(redis.keys.readings("node1"), '{"format": 2, "devices": 5}')
    lease(machine, [gpu(1)], "node1")
    machine.leases.wait(replace(waiter([gpu(0)]), host="node3"), 60, contested=False)
    hosts = fleet.fleet_status(machine).hosts
    assert [(host.host, len(host.devices)) for host in hosts] == [
        ("node1", 1),
        ("node2", 1),
        ("node3", 0),
        ("node10", 1),
    ]
    assert fleet.known_hosts(machine) == [host.host for host in hosts]
