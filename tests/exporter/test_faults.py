"""Each fault costs only its own series, shows, and heals with no restart."""

import shutil
import signal
import threading
import time

import pytest

from admit.machine.machine import Machine
from admit.manage import drains
from admit_exporter.options import Options
from admit_exporter.sources import nvml
from admit_exporter.sources.base import Source
from support import until

TWO = "[[gpu]]\ncount = 2\n"


def cards_up(scrape):
    return [sample.value for sample in scrape.find("admit_gpu_up")]


@pytest.mark.parametrize(
    "fault", ["error = 15", 'delay = "1h"', "crash = true"], ids=["lost", "hung", "crashing"]
)
def test_a_broken_card_loses_only_its_own_readings(make_host, export, fault):
    host = make_host(TWO)
    exporter = export(host, env={"ADMIT_DRIVER_TIMEOUT": "1s"})
    host.hold("train", "--devices", "0")
    broken, sound = host.uuids
    exporter.shows(lambda s: cards_up(s) == [1, 1])
    host.set_machine(f"{TWO}[[fault]]\ngpu = 0\n{fault}")
    scrape = exporter.shows(lambda s: cards_up(s) == [0, 1] and s.states == ["unhealthy", "free"])
    assert {
        s.name for s in scrape.samples if s.labels.get("uuid") == broken and "_gpu_" in s.name
    } == {
        "admit_gpu_info",
        "admit_gpu_up",
        "admit_gpu_last_read_timestamp_seconds",
        "admit_gpu_xid_errors_total",
    }
    assert scrape.value("admit_gpu_temperature_celsius", uuid=sound)
    assert scrape.value("admit_lease_info", uuid=broken, device="0", name="train")
    assert scrape.up("nvml") == 1
    host.set_machine(TWO)
    exporter.shows(lambda s: cards_up(s) == [1, 1] and s.states == ["leased", "free"])


def test_a_driver_that_fails_and_a_helper_that_is_killed(make_host, export):
    no_driver = f'{TWO}[[fault]]\ncall = "nvmlInit"\nerror = 18'
    host = make_host(no_driver)
    exporter = export(host)
    assert exporter.scrape().up("nvml") == 0
    assert exporter.get("/healthz") == (503, b"nvml: down\nclaims: up\n")
    host.set_machine(TWO)
    exporter.shows(lambda s: cards_up(s) == [1, 1])
    assert exporter.get("/healthz")[0] == 200
    host.hold("train")

    host.set_machine(no_driver)
    until(lambda: len(host.helpers()) == 1)
    host.helpers()[0].kill()
    scrape = exporter.shows(lambda s: s.up("nvml") == 0 and s.states == ["unhealthy"] * 2)
    assert cards_up(scrape) == [0, 0]
    assert not scrape.find("admit_gpu_power_watts")
    assert scrape.value("admit_lease_info", name="train", device="0")
    unmeasured = scrape.total("admit_unmeasured_gpu_seconds_total")
    exporter.shows(lambda s: s.total("admit_unmeasured_gpu_seconds_total") > unmeasured)
    host.set_machine(TWO)
    exporter.shows(lambda s: s.states == ["leased", "free"])
    assert exporter.process.err.count("version mismatch") == 2  # once for each outage


def test_a_dead_or_full_redis_costs_only_its_own_series(make_host, redis, export):
    host = make_host(1, redis)
    exporter = export(host)
    host.hold("train", "--ttl", "3s")

    def loses_only_redis():
        scrape = exporter.shows(lambda s: s.up("redis") == 0)
        assert (scrape.up("nvml"), scrape.up("claims"), scrape.states) == (1, 1, ["leased"])
        assert [s.labels["reason"] for s in scrape.find("admit_lease_stale")] == ["idle"]
        assert exporter.get("/healthz") == (200, b"nvml: up\nclaims: up\nredis: down\n")

    def recovers():
        exporter.shows(
            lambda s: s.find("admit_lease_last_renewal_timestamp_seconds") and not s.stale
        )

    recovers()
    with redis.frozen():
        loses_only_redis()
    recovers()
    redis.client.config_set("maxmemory", 1)
    loses_only_redis()
    assert exporter.after_cycles().up("redis") == 0
    redis.kill()
    loses_only_redis()
    redis.start()
    recovers()
    until(lambda: host.status("--all")["hosts"][0]["devices"][0]["memory_used_bytes"])


def test_a_wrong_password_is_said_once_and_never_shown(make_host, make_redis, export):
    redis = make_redis(password="right")
    exporter = export(make_host(1), env={"ADMIT_REDIS_URL": redis.url.replace("right", "s3cret")})
    scrape = exporter.after_cycles()
    assert (scrape.up("redis"), scrape.states) == (0, ["free"])
    assert exporter.process.err.count("refused the user or password") == 1
    assert "s3cret" not in exporter.process.err + scrape.text


def test_an_unusable_claim_folder_costs_only_its_own_series(make_host, redis, export):
    host = make_host(1, redis)
    host.lock_dir.write_text("not a folder")
    exporter = export(host)
    scrape = exporter.scrape()
    assert [scrape.up(source) for source in ("nvml", "claims", "redis")] == [1, 0, 1]
    assert (cards_up(scrape), scrape.states) == ([1], [])
    host.lock_dir.unlink()
    host.hold("train")
    exporter.shows(lambda s: s.find("admit_lease_start_timestamp_seconds"))
    for path in host.lock_dir.glob("*.hold"):
        path.unlink()
    shutil.move(host.lock_dir, host.folder / "moved")
    until(lambda: host.scan().holders)
    assert exporter.after_cycles().endings == {}
    host.finish("train")
    exporter.shows(lambda s: s.endings == {"finished": 1})


def test_a_source_that_hangs_is_down_once_its_reading_is_old():
    pauses = iter([0, 3600])
    source = Source("slow", lambda: time.sleep(next(pauses)) or "reading", fresh_for=2)
    source.refresh()
    assert until(lambda: source.fresh) == "reading"
    source.wait(time.monotonic() + 30)
    source.refresh()
    until(lambda: not source.health.up)
    assert (source.fresh, source.last) == (None, "reading")


def test_tasks_wait_their_turn_behind_a_slow_reading_and_do_not_pile_up():
    answered, done = threading.Event(), []
    source = Source("slow", lambda: answered.wait() and done.append("read"), fresh_for=60)
    for _ in range(3):
        source.refresh()
        source.begin("publish", lambda: done.append("publish"))
    answered.set()
    source.wait(time.monotonic() + 30)
    assert done == ["read", "publish"]


@pytest.mark.soak
def test_an_exporter_that_was_frozen_serves_nothing_from_before(make_host, export):
    host = make_host(TWO)
    exporter = export(host)
    exporter.process.send_signal(signal.SIGSTOP)
    host.set_machine(f'{TWO}[[fault]]\ndelay = "1h"')
    time.sleep(11)  # the least for which a reading is fresh
    exporter.process.send_signal(signal.SIGCONT)
    scrape = exporter.scrape()
    assert (scrape.up("nvml"), cards_up(scrape)) == (0, [0, 0])


def test_mig_is_resliced_under_a_running_exporter(make_host, export):
    host = make_host('[[gpu]]\nmig = ["3g.40gb", "", "1c.2g.20gb", "1c.2g.20gb"]')
    exporter = export(host)

    def layout(scrape):
        return [(s.labels["device"], s.labels["profile"]) for s in scrape.find("admit_mig_info")]

    assert layout(exporter.scrape()) == [("0:0", "3g.40gb"), ("0:2", "2g.20gb")]
    host.hold("train", "--mig", "3g.40gb")
    old = host.uuids[1]
    exporter.shows(lambda s: s.value("admit_mig_activity_ratio", uuid=old, unit="engine"))
    host.finish("train")
    exporter.shows(lambda s: s.endings)
    host.set_machine('[[gpu]]\nmig = ["7g.80gb"]')
    scrape = exporter.shows(
        lambda s: layout(s) == [("0:0", "7g.80gb")] and s.find("admit_mig_activity_ratio")
    )
    assert old not in scrape.text
    host.set_machine("[[gpu]]\nmig = []")
    scrape = exporter.shows(lambda s: s.states == ["unhealthy"])
    assert (layout(scrape), cards_up(scrape)) == ([], [1])
    host.set_machine("[[gpu]]")
    exporter.shows(lambda s: s.states == ["free"] and s.find("admit_gpu_info", mig_mode="false"))


def test_a_critical_xid_keeps_jobs_off_the_card_until_it_is_undrained(make_host, any_redis, export):
    host = make_host('[[gpu]]\nmig = ["3g.40gb", "3g.40gb"]\nxids = [48]\n[[gpu]]', any_redis)
    exporter = export(host)

    def raise_xids(*xids):
        host.set_machine(f'[[gpu]]\nmig = ["3g.40gb", "3g.40gb"]\nxids = {[48, *xids]}\n[[gpu]]')

    raise_xids(13, 13)
    exporter.shows(lambda s: s.value("admit_gpu_xid_errors_total", xid="13", critical="false") == 2)
    assert exporter.after_cycles().states == ["free"] * 3
    raise_xids(13, 13, 79, 79)
    scrape = exporter.shows(lambda s: s.states == ["unhealthy", "unhealthy", "free"])
    assert scrape.value("admit_gpu_xid_errors_total", uuid=host.uuids[0], xid="79") == 2
    assert scrape.total("admit_gpu_xid_errors_total", xid="48") == 0  # from before the start
    assert scrape.value(
        "admit_device_reason_info", device="0:1", reason="XID 79: it fell off the bus"
    )
    assert host.start("run", "--mig", "any", "--no-wait", "--", "true").ends() != 0

    exporter.stop()
    exporter = export(host)
    assert exporter.after_cycles().states == host.states() == ["unhealthy", "unhealthy", "free"]
    host.admit("undrain", "--devices", "0")
    assert exporter.after_cycles().states == ["free"] * 3
    raise_xids(13, 13, 79, 79, 119)
    exporter.shows(lambda s: s.states == ["unhealthy", "unhealthy", "free"])


def test_a_card_comes_back_once_it_is_seen_to_have_been_reset(make_host, redis, export):
    host = make_host("[[gpu]]\ncount = 3\nenergy = 9000", redis)
    with Machine(host.settings(redis_url=redis.url)) as machine:
        drain = drains.drain(machine, "elsewhere", host.uuids[2], "XID 79", fault=True)
        machine.registry.drain(drain.changed(host=host.name, boot="an earlier one"))
    exporter = export(host)
    exporter.process.says("back in service: the host has restarted")
    rest = "[[gpu]]\nenergy = 9000"
    host.set_machine(f"{rest}\nxids = [48]\n{rest}\nxids = [48]\nneeds_reset = true\n{rest}")
    exporter.shows(lambda s: s.total("admit_gpu_xid_errors_total") == 2)
    assert exporter.after_cycles().states == ["unhealthy", "unhealthy", "free"]
    host.set_machine(f"[[gpu]]\nenergy = 5\n{rest}\n{rest}")
    exporter.shows(lambda s: s.states == ["free"] * 3)
    assert host.states() == ["free"] * 3


def test_a_reset_made_while_the_exporter_was_stopped_is_seen(make_host, any_redis, export):
    host = make_host("[[gpu]]\nenergy = 9000", any_redis)
    exporter = export(host)
    exporter.after_cycles()
    host.set_machine("[[gpu]]\nenergy = 9000\nxids = [143]")
    exporter.shows(lambda s: s.states == ["unhealthy"])
    exporter.stop()
    host.set_machine("[[gpu]]\nenergy = 5")
    export(host).shows(lambda s: s.states == ["free"])


def test_the_xid_that_took_a_card_stays_under_its_dcgm_name(make_host, export):
    host = make_host(TWO)
    exporter = export(host, "--dcgm-names")
    host.set_machine("[[gpu]]\n[[gpu]]\nxids = [79]")
    exporter.shows(lambda s: s.value("DCGM_FI_DEV_XID_ERRORS", gpu="1", err_code="79") == 79)
    host.set_machine("[[gpu]]")
    scrape = exporter.shows(lambda s: cards_up(s) == [1])
    assert scrape.value("DCGM_FI_DEV_XID_ERRORS", gpu="1", err_code="79") == 79


def test_the_exporter_lets_go_of_the_driver_on_a_drained_host(make_host, export):
    host = make_host(TWO)
    exporter = export(host, interval="1s")
    host.admit("drain")
    until(lambda: not host.helpers())
    assert exporter.after_cycles().states == ["drained"] * 2


def test_replacing_the_helper_loses_no_xid_and_no_activity(make_host, monkeypatch):
    host = make_host("[[gpu]]")
    monkeypatch.setattr(nvml, "HELPER_LIFETIME", 0)
    monkeypatch.setenv("TEST_HOST", str(host.folder))
    reader = nvml.GpuReader(host.settings(), Options(1, 60, frozenset(), False))
    helpers = set()
    for count in range(1, 4):
        (card,) = reader.read().cards
        assert ("activity_ratio:engine" in card.own) == (count > 1)
        assert sum(xid.times for xid in reader.xids.values()) == count - 1
        (helper,) = host.helpers()
        helpers.add(helper.pid)
        host.set_machine(f"[[gpu]]\nxids = {[13] * count}")
        time.sleep(0.11)  # the driver gives no activity for less
    reader.close()
    assert (len(helpers), host.helpers()) == (3, [])
