"""`admit demo`, as someone who tries it."""

import contextlib
import re
import signal

import psutil
import pytest
from page.browser import Tab, chromium

from support import until

from .prometheus import open_url, series


@pytest.fixture
def temporary(host):
    (folder := host.folder / "tmp").mkdir()
    return folder


def detached(temporary):
    """The demo's runners and its submitted jobs' supervisors, once there is one of each."""
    found = {}
    for process in psutil.process_iter(["name", "environ"]):
        is_ours = str(temporary) in (process.info["environ"] or {}).get("ADMIT_LOCK_DIR", "")
        if is_ours and process.info["name"] in ("admit-runner", "admit-job"):
            found[process] = process.info["name"]
    return list(found) if len(set(found.values())) == 2 else []


def assert_gone(processes, temporary):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    until(lambda: not any(map(alive, processes)), what=lambda: list(filter(alive, processes)))
    until(lambda: not list(temporary.iterdir()), what=lambda: list(temporary.rglob("*")))


@pytest.mark.timeout(180)
def test_it_shows_a_busy_lab_touches_nothing_of_the_users_and_cleans_up(
    make_host, redis, temporary
):
    host = make_host(redis=redis)
    (config := host.folder / "config/admit/config.toml").parent.mkdir(parents=True)
    config.write_text("not even TOML")
    demo = host.start("demo", env={"TMPDIR": temporary, "CUDA_VISIBLE_DEVICES": ""})
    wanted = ("3 hosts", "(simulated)", "MIG 3g.40gb", "stale: ", "biology lr-1", "WAITING")
    wanted += ("language submitted to node3", "more like it", "vision runs `admit jobs`")
    wanted += ("1 kept", "eval preemptible", "speech deadline GPU 3-4 of node1", "guests need")

    def missing():
        return [words for words in wanted if words not in demo.out]

    until(lambda: not missing(), 90, lambda: f"no {missing()} in {demo.out[-3000:]}{demo.err}")

    page, prometheus, *exporters = re.findall(r"127\.0\.0\.1:\d+", demo.out)[:5]
    assert f"Page        http://{page}/\n" in demo.out
    for address in exporters:
        with open_url(f"http://{address}/metrics") as response:
            assert b"admit_device_state" in response.read()
    with chromium() as browser, contextlib.closing(Tab(browser)) as tab:
        tab.open(f"http://{page}/").shows("#sweeps", " of 36").shows("#runners", "vision on node2")
        tab.shows("#troubles", "silent runner").shows("#queue", "vision export")
        tab.shows(".tiles", "guest python").shows(".tiles", "reserved, ").fits("demo")
        assert len(tab.texts(".tile")) == 15
        assert "speech deadline · 2 GPUs (3-4)" in tab.text("#week")
    until(lambda: series(prometheus, "sum(up)") == [({}, 3)])
    submitted = until(lambda: detached(temporary), what=lambda: demo.out[-3000:] + demo.err)
    processes = psutil.Process(demo.pid).children(recursive=True) + submitted
    pids = {process.pid for process in processes}
    listening = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    assert [c.laddr.ip for c in listening] == ["127.0.0.1"] * 5

    demo.send_signal(signal.SIGINT)
    assert demo.ends() == -signal.SIGINT
    assert demo.err == "admit: starting three simulated hosts\n"
    assert_gone(processes, temporary)
    host.assert_clean()
    assert redis.client.dbsize() == 0
    assert config.read_text() == "not even TOML"


def test_it_cleans_up_even_if_it_is_killed(host, temporary):
    demo = host.start("demo", env={"TMPDIR": temporary})
    submitted = until(lambda: detached(temporary), 90)
    processes = psutil.Process(demo.pid).children(recursive=True) + submitted
    listed = psutil.process_iter(["name"])  # which passes over any that has just ended
    assert any("redis-server" in (p.info["name"] or "") for p in listed if p in processes)
    demo.kill()
    assert_gone(processes, temporary)
    host.assert_clean()


def test_with_no_redis_it_says_how_to_get_one(host, temporary):
    complaint = host.admit("demo", env={"TMPDIR": temporary, "PATH": temporary}, status=125).err
    assert "conda install" in complaint.splitlines()[-1]
    assert list(temporary.iterdir()) == []


def test_a_bad_duration_is_refused_before_anything_starts(host):
    assert "--for" in host.refuses("demo", "--for", "soon", status=2)
