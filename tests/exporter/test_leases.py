"""What the exporter says of leases: who holds, who intrudes, what is stale, and how each ended."""

import json
import os
import signal
import sys

import pytest

from admit.model.claim import ENDINGS
from exporter.harness import GIB
from support import until
from support.host import job

A100_MIG = '[[gpu]]\nmodel = "NVIDIA A100"\nmig = ["3g.40gb", "3g.40gb"]'


@pytest.mark.parametrize("stand_in", ["alive", "killed"])
def test_a_frozen_holder_is_silent_then_orphaned_then_well(make_host, redis, export, stand_in):
    host = make_host(1, redis)
    exporter = export(host)
    holder = host.hold("train", "--ttl", "6s")
    exporter.shows(lambda s: s.find("admit_lease_last_renewal_timestamp_seconds") and not s.stale)
    if stand_in == "killed":
        host.kill_stand_ins()
    holder.send_signal(signal.SIGSTOP)
    exporter.shows(lambda s: s.stale == {("train", "silent")})
    if stand_in == "killed":
        until(lambda: not redis.leases())
    scrape = exporter.shows(lambda s: s.stale == {("train", "orphaned")})
    assert (scrape.states, scrape.endings) == (["leased"], {})
    until(
        lambda: (
            [lease["stale"] for lease in host.status("--all")["hosts"][0]["devices"][0]["leases"]]
            == ["orphaned"]
        )
    )
    holder.send_signal(signal.SIGCONT)
    exporter.shows(lambda s: not s.stale)
    host.finish("train")
    scrape = exporter.shows(lambda s: s.endings == {"finished": 1})
    assert not scrape.find("admit_lease_lost_timestamp_seconds")
    assert redis.live_keys() == []


@pytest.mark.parametrize(
    "machine",
    [
        pytest.param("[[gpu]]\ncount = 2", id="by the sample buffer"),
        pytest.param('[[gpu]]\nmig = ["3g.40gb", "3g.40gb"]', id="by GPM"),
        pytest.param(
            '[[gpu]]\ncount = 2\ngpm = false\n[[fault]]\ncall = "nvmlDeviceGetSamples"\nerror = 3',
            id="by utilisation alone",
        ),
    ],
)
def test_only_the_lease_that_does_no_work_goes_idle(make_host, export, machine):
    host = make_host(machine)
    exporter = export(host, "--idle-after", "2s")
    host.hold("working")
    host.hold("resting", job_options={"idle": 0, "work": 0.3})
    scrape = exporter.shows(lambda s: s.stale == {("resting", "idle")})
    working, resting = (
        scrape.value("admit_lease_last_active_timestamp_seconds", name=name)
        for name in ("working", "resting")
    )
    assert working > resting
    active, leased = (
        scrape.total(f"admit_{kind}_gpu_seconds_total") for kind in ("active", "leased")
    )
    assert 0 < active < leased


def test_work_that_cannot_be_measured_is_never_called_idle(make_host, redis, export):
    host = make_host(A100_MIG, redis)
    host.hold("unknown")
    until(lambda: host.devices()[0]["memory_used_bytes"] > GIB)
    exporter = export(host, "--idle-after", "1s")
    host.admit("reserve", "--for", "1h", "--name", "empty")
    scrape = exporter.shows(lambda s: s.stale)
    assert scrape.stale == {("empty", "idle")}
    assert not scrape.find("admit_lease_last_active_timestamp_seconds", name="unknown")
    assert not scrape.find("admit_mig_activity_ratio")
    assert scrape.total("admit_unmeasured_gpu_seconds_total") > 0
    assert scrape.total("admit_active_gpu_seconds_total") == 0
    empty = host.devices()[1]["leases"][0]
    assert until(lambda: redis.client.hkeys(redis.keys.activity)) == [empty["id"]]


def test_each_ending_is_counted_once_with_its_reason(make_host, any_redis, export):
    host = make_host(4, any_redis)
    exporter = export(host)
    host.hold("well")
    host.hold("badly", job_options={"status": 3})
    killed = host.hold("killed")
    host.admit("reserve", "--for", "1h")
    scrape = exporter.shows(lambda s: len(s.find("admit_lease_start_timestamp_seconds")) == 4)
    counters = scrape.find("admit_leases_ended_total", device="0")
    assert {s.labels["reason"]: s.value for s in counters} == dict.fromkeys(ENDINGS, 0)
    host.finish("well", "badly")
    os.killpg(killed.pid, signal.SIGKILL)
    host.admit("release")
    exporter.shows(lambda s: s.states == ["free"] * 4)
    host.admit("status")  # a passer-by clears up
    scrape = exporter.after_cycles(3)
    assert scrape.endings == {"finished": 1, "failed": 1, "died": 1, "released": 1}
    assert scrape.value("admit_queue_wait_seconds_count") == 4
    assert [s.labels["reason"] for s in scrape.find("admit_lease_lost_timestamp_seconds")] == [
        "died"
    ]
    assert not scrape.find("admit_lease_info")


def test_leases_shorter_than_a_reading_are_accounted_and_leave_no_series(make_host, redis, export):
    host = make_host(1, redis)
    exporter = export(host, interval="2s")
    brief = "import admit\nfor n in range({}):\n    admit.acquire(name=f'job{{n}}').release()"
    host.python(brief.format(1))
    series = len(exporter.shows(lambda s: s.endings == {"released": 1}).samples)
    host.python(brief.format(10))
    exporter.shows(lambda s: s.endings == {"released": 11})
    assert len(exporter.after_cycles(1).samples) <= series + 5  # activity takes two readings
    host.admit("run", "--", *job(work=0.6))
    exporter.shows(lambda s: "finished" in s.endings)
    scrape = exporter.after_cycles(1)
    ended = [json.loads(entry["lease"]) for _, entry in redis.client.xrange(redis.keys.history)]
    held = sum(lease["ended_at"] - lease["started_at"] for lease in ended)
    assert scrape.total("admit_leased_gpu_seconds_total") == pytest.approx(held, abs=0.01)
    assert 0.3 < scrape.total("admit_active_gpu_seconds_total") <= held + 0.01
    assert scrape.value("admit_queue_wait_seconds_count") == 12


@pytest.mark.parametrize("has_prometheus", [True, False])
def test_prometheus_sees_a_zero_even_for_a_lease_between_two_scrapes(
    make_host, redis, export, has_prometheus
):
    host = make_host(1, redis)
    exporter, as_prometheus = export(host), {"X-Prometheus-Scrape-Timeout-Seconds": "10"}
    if has_prometheus:
        exporter.get("/metrics", **as_prometheus)
        exporter.after_cycles(1)
    host.admit("run", "--", "false", status=1)
    scrape = exporter.after_cycles(3)  # whoever else looks does not use the zero up
    assert scrape.value("admit_leases_ended_total", reason="failed") == (not has_prometheus)
    exporter.get("/metrics", **as_prometheus)
    exporter.shows(lambda s: s.endings == {"failed": 1})


def test_a_short_lease_is_seen_between_readings_without_redis(make_host, export):
    host = make_host(1)
    exporter = export(host, interval="4s")
    host.admit("run", "--", *job(work=1.5))
    scrape = exporter.shows(lambda s: s.endings == {"finished": 1})
    assert scrape.total("admit_leased_gpu_seconds_total") > 0


def test_activity_outlasts_a_restart_and_reaches_the_report(make_host, redis, export):
    host = make_host(1, redis)
    first = export(host)
    host.hold("train", job_options={"work": 1, "idle": 0})

    def stored():
        return json.loads((redis.client.hvals(redis.keys.activity) or ["{}"])[0])

    until(
        lambda: (
            stored().get("active_gpu_seconds")
            and stored()["measured_until"] - stored()["last_active"] > 1
        )
    )
    first.stop()
    before = stored()
    second = export(host)
    until(lambda: stored()["measured_gpu_seconds"] > before["measured_gpu_seconds"])
    assert stored()["active_gpu_seconds"] == before["active_gpu_seconds"]
    second.shows(
        lambda s: s.value("admit_lease_last_active_timestamp_seconds") == before["last_active"]
    )
    assert host.devices()[0]["leases"][0]["last_active_at"] == before["last_active"]
    host.finish("train")
    second.shows(lambda s: s.endings)
    (row,) = json.loads(host.admit("report", "--json").out)["rows"]
    assert row["active_gpu_hours"] * 3600 == pytest.approx(before["active_gpu_seconds"], abs=0.02)


def test_a_loss_from_before_the_start_is_shown_but_not_counted(make_host, redis, export):
    host = make_host(1, redis)
    os.killpg(host.hold("killed").pid, signal.SIGKILL)
    until(lambda: host.states() == ["free"])
    scrape = export(host).shows(
        lambda s: s.find("admit_lease_lost_timestamp_seconds", reason="died")
    )
    assert scrape.endings == {}


def test_intruders_and_outsiders_are_named_by_an_exporter_with_no_privilege(
    make_host, users, export
):
    desktop = '[[gpu]]\nprocess = [{pid = 1, memory = "200M", lists = "G"}]'
    host = make_host(f'{desktop}\n[[gpu]]\n[[gpu]]\nused = "3G"')
    holder, outsider = users
    host.hold("train", "--devices", "0", user=holder)
    exporter = export(host, user=61003)
    scrape = exporter.shows(lambda s: s.value("admit_lease_memory_used_bytes") == 4 * GIB)
    assert scrape.value("admit_lease_intruders", user=str(holder)) == 0
    host.spawn(*job(work=100, gib=2), env={"CUDA_VISIBLE_DEVICES": "0,1"}, user=outsider)
    scrape = exporter.shows(lambda s: len(s.find("admit_outside_use_memory_bytes")) == 3)
    assert scrape.value("admit_lease_intruders") == 1
    assert scrape.states == ["leased", "busy", "busy"]
    outside = scrape.find("admit_outside_use_memory_bytes")
    assert [(s.labels["device"], s.labels["user"], s.value / GIB) for s in outside] == [
        ("0", str(outsider), 2),
        ("1", str(outsider), 2),
        ("2", "unknown", 3),
    ]
    assert scrape.value("admit_gpu_user_memory_bytes", user=str(holder)) == 4 * GIB
    counts = [(s.labels["device"], s.value) for s in scrape.find("admit_outside_processes")]
    assert counts == [("0", 1), ("1", 1)]


def test_memory_that_the_driver_does_not_give_is_absent(make_host, export):
    machine = '[[gpu]]\nprocess = [{}]\n[[gpu]]\nmemory = "0"\nprocess = [{{pid = 4194305}}]'
    host = make_host(machine.format(""))
    holder = host.hold("tenant", "--share", "8G", "--devices", "0")
    sizes = f'{{pid = {holder.pid}}}, {{pid = 4194306}}, {{pid = 4194307, memory = "1G"}}'
    host.set_machine(machine.format(sizes))
    scrape = export(host, "--dcgm-names").shows(lambda s: s.value("admit_lease_intruders") == 2)
    assert [s.value for s in scrape.find("admit_outside_processes", user="unknown")] == [2, 1]
    for name in (
        "admit_outside_use_memory_bytes",
        "admit_gpu_user_memory_bytes",
        "admit_lease_memory_used_bytes",
        "admit_lease_over_share",
    ):
        assert scrape.find(name) == []
    unified = [s for s in scrape.samples if host.uuids[1] in s.labels.values()]
    assert [
        s.name for s in unified if "_FB_" in s.name or ("memory" in s.name and "bytes" in s.name)
    ] == []


def test_like_shares_merge_and_one_that_outgrows_its_declaration_shows(make_host, export):
    host = make_host(1)
    exporter = export(host)
    for tag, gib in (("one", 1), ("two", 3)):
        host.hold(tag, "--share", "2G", "--name", "trial", job_options={"gib": gib})
    host.hold("modest", "--share", "25%")
    scrape = exporter.shows(lambda s: s.total("admit_lease_memory_used_bytes") == 8 * GIB)
    trial = {
        name: scrape.value(f"admit_lease_{name}", name="trial")
        for name in ("claims", "share_bytes", "over_share")
    }
    assert trial == {"claims": 2, "share_bytes": 4 * GIB, "over_share": 1}
    assert scrape.value("admit_lease_info", name="modest", kind="share") == 1
    assert scrape.value("admit_lease_over_share", name="modest") == 0
    assert scrape.value("admit_lease_gpus", name="modest") == pytest.approx(0.25)
    room = scrape.value("admit_device_share_room_bytes")
    assert 0 < room == host.devices()[0]["share_room_bytes"]


def test_a_nested_lease_is_not_counted_twice(make_host, export):
    host = make_host(2)
    exporter = export(host)
    inner = [sys.executable, "-m", "admit", "run", "--name", "inner", "--", *job(work=100)]
    host.start("run", "-n", 2, "--name", "outer", "--", *inner)
    scrape = exporter.shows(lambda s: s.total("admit_lease_memory_used_bytes"))
    assert len(scrape.find("admit_lease_info")) == 3
    assert scrape.total("admit_lease_gpus") == 2
    assert scrape.total("admit_lease_intruders") == 0


def test_a_lease_from_another_claim_folder_is_shown(make_host, redis, export):
    host = make_host("[[gpu]]", redis)
    container = make_host(like=host, redis=redis)
    exporter = export(host)
    container.hold("visitor")
    scrape = exporter.shows(lambda s: s.total("admit_active_gpu_seconds_total"))
    assert (scrape.states, scrape.value("admit_lease_info", name="visitor")) == (["leased"], 1)
    assert [shown["host"] for shown in host.status("--all")["hosts"]] == [host.name]
    container.finish("visitor")
    exporter.shows(lambda s: s.states == ["free"])
    leased = exporter.after_cycles().total("admit_leased_gpu_seconds_total")
    assert exporter.after_cycles(1).total("admit_leased_gpu_seconds_total") == leased


def test_any_name_is_a_safe_label(make_host, export):
    host = make_host(3)
    exporter = export(host, env={"ADMIT_HOST": 'a"b\\c'})
    for index, name in enumerate(('x"} 1\nadmit_fake{a="\\', "\x1b[2J 训练 \u202e")):
        host.admit("reserve", "--for", "1h", "--devices", index, "--name", name)
    forged = {"format": 1, "id": "0" * 12, "devices": [host.uuids[2]], "until": 2**40}
    forged |= {"name": "\ud800" + "n" * 9000, "kind": "from\nlater", "started_at": 1}
    (host.lock_dir / f"{'0' * 12}.0.hold").write_text(json.dumps(forged))
    scrape = exporter.shows(lambda s: len(s.find("admit_lease_info")) == 3)
    assert {s.labels["name"] for s in scrape.find("admit_lease_info", host='a"b\\c')} == {
        'x"} 1\\nadmit_fake{a="\\',
        "\\x1b[2J 训练 \\u202e",
        "\\ud800" + "n" * 199,
    }


def test_a_sweep_shows_its_trials(make_host, any_redis, export):
    host = make_host(1, any_redis)
    exporter = export(host)
    host.start("sweep", "--name", "lr", "--count", 3, "--", *job(work=100))
    scrape = exporter.shows(
        lambda s: (
            s.value("admit_sweep_host_trials", state="running")
            and s.find("admit_lease_info", sweep="lr")
        )
    )
    trials = {s.labels["state"]: s.value for s in scrape.find("admit_sweep_trials", sweep="lr")}
    assert trials == {"pending": 2, "running": 1, "done": 0, "failed": 0}
