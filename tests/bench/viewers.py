"""What 50 viewers of 1,000 hosts cost the exporter, and what that pool costs a browser."""

import contextlib
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from exporter.harness import Exporter
from page.pool import fill

from bench import host_with_redis
from bench.exporter import cpu_seconds, family, port_of, seconds_to_scrape

HOSTS, WAITERS, VIEWERS = 1000, 10, 50
INTERVAL, SECONDS = 10, 60
NOTE_LONG_TASKS = """
window.longest = 0;
new PerformanceObserver((tasks) => {
  longest = Math.max(longest, ...tasks.getEntries().map((task) => task.duration));
}).observe({ type: "longtask" });
"""


def measure():
    with host_with_redis(8) as (host, redis):
        fill(redis, HOSTS - 1, WAITERS)
        exporter = Exporter(host, interval=f"{INTERVAL}s")
        return [*with_viewers(exporter), in_a_browser(exporter)]


def with_viewers(exporter):
    before, leaving = megabytes_of(exporter), threading.Event()
    with ThreadPoolExecutor(VIEWERS) as pool:
        used = cpu_seconds(exporter)
        viewers = [pool.submit(view, exporter.url, leaving) for _ in range(VIEWERS)]
        began, scrapes, megabytes = time.monotonic(), [], []
        try:
            while time.monotonic() - began < SECONDS:
                scrapes.append(seconds_to_scrape(port_of(exporter)))
                megabytes.append(megabytes_of(exporter))
                time.sleep(0.05)
        finally:
            leaving.set()
        cpu = (cpu_seconds(exporter) - used) / (time.monotonic() - began)
        readings = len(set().union(*(viewer.result() for viewer in viewers)))
    time.sleep(3 * INTERVAL)
    after, most = megabytes_of(exporter), SECONDS // INTERVAL + 1
    memory = f"{after:.0f} MB, from {before:.0f} MB before and {max(megabytes):.0f} MB meanwhile"
    return [
        (f"readings of the pool in {SECONDS} s", readings, f"{most} at most", readings <= most),
        ("CPU of the exporter with its children", f"{cpu:.0%} of a core", "under 25%", cpu < 0.25),
        (
            "the slowest scrape",
            f"{max(scrapes) * 1000:.0f} ms",
            "under 250 ms",
            max(scrapes) < 0.25,
        ),
        ("its memory once they have left", memory, "under 100 MB", after < 100),
    ]


def megabytes_of(exporter):
    return sum(process.memory_info().rss for process in family(exporter)) / 1e6


def view(url, leaving):
    """Ask as the page does, and return the times of the readings that were served."""
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), set()
    request = urllib.request.Request(f"{url}/status.json", headers={"Accept-Encoding": "gzip"})
    while not leaving.is_set():
        with opener.open(request, timeout=60) as reply:
            reply.read()
        seen.add(reply.headers["Admit-Read-At"])
        leaving.wait(max(float(reply.headers["Admit-Next-In"]), 1) + random.random() / 2)
    return seen


def in_a_browser(exporter):
    from page.browser import Tab, chromium

    with chromium() as browser, contextlib.closing(Tab(browser)) as tab:
        tab.page.add_init_script(NOTE_LONG_TASKS)
        tab.page.goto(exporter.url)
        tab.page.wait_for_timeout(3 * INTERVAL * 1000)
        longest = tab.page.evaluate("longest")
        assert f"{HOSTS:,} hosts" in tab.text("#scope")
    return "Chromium's longest pause", f"{longest:.0f} ms", "under 500 ms", longest < 500
