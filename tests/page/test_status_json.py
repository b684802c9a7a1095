"""What viewers are served, and what they may cost the driver, Redis and scrapes."""

import contextlib
import gzip
import http.client
import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from admit.model.readings import Readings
from admit.store.connection import _script
from admit.util.address import Address
from admit_exporter.exporter import Snapshot
from admit_exporter.page.routes import Page
from admit_exporter.page.status import StatusReader
from admit_exporter.server import MOST_VIEWERS, HttpServer
from page.pool import fill
from support import until
from support.proxy import Proxy

CHANGING = "read_at", "idle_seconds", "last_active_at", "memory_used_bytes", "utilization_ratio"
CHANGING += ("heard_at",)


def connect(url):
    return contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60))


def get(url, path, **headers):
    with connect(url) as connection:
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        reply.body = reply.read()
        return reply


def status(exporter):
    return json.loads(get(exporter.url, "/status.json").body)


def steady(text):
    """A status without the figures that change between two readings."""
    return json.loads(text, object_hook=lambda record: record | dict.fromkeys(CHANGING))


def test_it_is_what_the_command_prints(make_host, any_redis, export):
    host = make_host(3, any_redis)
    host.hold("train", "-n", 2)
    host.admit("drain", "--devices", 2, "--reason", "fan")
    host.start("sweep", "--name", "lr", "--grid", "x=1,2", "--", "echo", "{x}")
    exporter = export(host)
    until(lambda: (now := status(exporter))["sweeps"] and now["queue"])

    def both():
        printed = host.admit("status", "--json", *["--all"] * bool(any_redis)).out
        return steady(printed), steady(get(exporter.url, "/status.json").body)

    until(lambda: (pair := both())[0] == pair[1], what=both)
    reply = get(exporter.url, "/status.json?x=1", **{"Accept-Encoding": "gzip, br"})
    assert reply.headers["Admit-Scope"] == ("pool" if any_redis else "host")
    assert reply.headers["Content-Type"] == "application/json"
    devices = json.loads(gzip.decompress(reply.body))["hosts"][0]["devices"]
    assert [device["state"] for device in devices] == ["leased", "leased", "drained"]


def test_in_an_outage_it_is_this_host_alone_and_never_has_the_password(
    make_host, make_redis, export
):
    redis = make_redis(password="hunter2")
    fill(redis, 2)
    exporter = export(make_host(redis=redis))
    assert len(status(exporter)["hosts"]) == 3

    def is_alone():
        reply = get(exporter.url, "/status.json")
        assert not re.search(rf"hunter2|:{redis.port}", f"{reply.headers}{reply.body}")
        found = json.loads(reply.body)
        assert found.get("outage", False) == (reply.headers["Admit-Scope"] == "host")
        return found.get("outage") and [host["host"] for host in found["hosts"]] == ["node0"]

    redis.kill()
    until(is_alone)
    redis.start()
    until(lambda: not is_alone())
    redis.client.config_set("requirepass", "another")
    redis.client.client_kill_filter(_type="normal")
    until(is_alone)


def test_a_viewer_puts_no_load_on_the_driver(make_host, export):
    host = make_host('call_log = "calls"\n[[gpu]]')
    exporter = export(host, interval="10m")
    calls, asked_at = (host.folder / "calls").read_text(), time.time()
    (shown,) = status(exporter)["hosts"]
    assert shown["devices"][0]["state"] == "free"
    assert shown["read_at"] < asked_at
    assert (host.folder / "calls").read_text() == calls != ""


def test_the_process_that_reads_the_pool_lives_only_while_it_is_needed(make_host, redis, export):
    host = make_host(redis=redis)
    exporter = export(host)

    def readers():
        children = psutil.Process(exporter.process.pid).children()
        return [child for child in children if "pool_reader" in " ".join(child.cmdline())]

    def has_a_reader_after_a_view():
        return get(exporter.url, "/status.json").status == 200 and readers()

    assert readers() == []
    (first,) = has_a_reader_after_a_view()
    first.kill()
    until(lambda: get(exporter.url, "/status.json").status == 200 and not first.is_running())
    (second,) = readers()
    until(lambda: not second.is_running())
    assert has_a_reader_after_a_view()
    exporter.process.kill()
    until(lambda: not host.processes(), what=host.processes)


def test_a_claim_folder_that_cannot_be_read_is_an_error_and_not_an_empty_host(host, export):
    host.lock_dir.touch()
    exporter = export(host)
    assert get(exporter.url, "/status.json").status == 503
    host.lock_dir.unlink()
    until(lambda: get(exporter.url, "/status.json").status == 200)


def test_the_files_are_served_under_a_strict_policy_and_no_page_turns_all_off(host, export):
    url = export(host, interval="10m").url
    index = get(url, "/")
    assert not re.search(rb"<style|<script[^>]*>[^<]|\s(style|on\w+)=|//\w", index.body)
    for path in ("/", "/page.js", "/page.css", "/icon.svg", "/status.json"):
        reply = get(url, path)
        assert (reply.status, reply.headers["X-Content-Type-Options"]) == (200, "nosniff")
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in reply.headers["Content-Security-Policy"]
    assert [get(url, path).status for path in ("/../routes.py", "/static/page.js")] == [404, 404]

    url = export(host, "--no-page", interval="10m").url
    assert get(url, "/").body == b"admit-exporter serves /metrics and /healthz\n"
    assert [get(url, path).status for path in ("/status.json", "/page.js")] == [404, 404]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("hosts", [20, pytest.param(1000, marks=pytest.mark.soak)])
def test_fifty_viewers_share_one_reading_an_interval_and_none_cause_none(
    make_host, redis, export, hosts
):
    fill(redis, hosts - 1, waiters=10)
    interval, reads = 0.5 if hosts < 100 else 10, []

    def note_a_reading(request):
        """Each begins with a scan of all claims from cursor 0."""
        if _script("scan")[1].encode() in request and b"\r\n$1\r\n0\r\n" in request:
            reads.append(time.monotonic())
        return False

    with contextlib.closing(Proxy(redis)) as proxy:
        proxy.drops_reply_to = note_a_reading
        exporter = export(make_host(redis=proxy), interval=f"{interval}s")
        exporter.after_cycles()
        assert reads == []

        def view(_):
            seen = set()
            while len(seen) < 3:
                reply = get(exporter.url, "/status.json", **{"Accept-Encoding": "gzip"})
                seen.add(reply.headers["Admit-Read-At"])
                time.sleep(interval / 3)
            return seen, reply.body

        with ThreadPoolExecutor(50) as viewers:
            seen, bodies = zip(*viewers.map(view, range(50)), strict=True)
        assert len(json.loads(gzip.decompress(bodies[0]))["hosts"]) == hosts
        exporter.after_cycles()
    assert len(reads) == len(set().union(*seen))
    assert min(b - a for a, b in itertools.pairwise(reads)) >= interval


def test_viewers_that_wait_for_a_slow_reading_neither_hold_up_nor_cut_off_a_scraper(host):
    may_finish = threading.Event()

    def slow_readings():
        may_finish.wait(60)
        return Readings(host.name), 1.0

    reader = StatusReader(host.settings(), 60, slow_readings)
    snapshot = Snapshot(b"up 1\n", {}, float("inf"))
    with contextlib.ExitStack() as stack:
        server = HttpServer(Address("127.0.0.1", 0), None, lambda: snapshot, Page(reader), None)
        stack.enter_context(server)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(may_finish.set)
        scraper = stack.enter_context(connect(server.url))

        def scrape():
            scraper.request("GET", "/metrics")
            return scraper.getresponse().read()

        assert scrape() == snapshot.text
        viewers = [stack.enter_context(connect(server.url)) for _ in range(MOST_VIEWERS)]
        for number, viewer in enumerate(viewers, 1):
            viewer.request("GET", "/status.json")
            until(lambda places=MOST_VIEWERS - number: server.viewers._value == places)
        assert get(server.url, "/").status == 429
        assert get(server.url, "/healthz").status == 200
        assert scrape() == snapshot.text
        may_finish.set()
        assert {viewer.getresponse().status for viewer in viewers} == {200}
