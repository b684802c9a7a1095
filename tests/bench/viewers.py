"""What 50 viewers of 1,000 hosts cost the exporter, and what that pool costs a browser."""

import contextlib
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from exporter.harness import Exporter
from page.pool import fill

from bench import host_with_redis, of_a_core, row
from bench.exporter import cpu_seconds, family, port_of, scrape, seconds_to_scrape

HOSTS, FEW_HOSTS, WAITERS, VIEWERS = 1000, 100, 10, 50
INTERVAL, SECONDS = 10, 45
# A browser reports no task of under 50 ms.
NOTE_LONG_TASKS = """
window.longest = 50;
new PerformanceObserver((tasks) => {
  longest = Math.max(longest, ...tasks.getEntries().map((task) => task.duration));
}).observe({ type: "longtask" });
"""


def measure():
    with pool_of(FEW_HOSTS) as host:
        few = longest_pause(start_exporter(host), FEW_HOSTS)
    with pool_of(HOSTS) as host:
        exporter = start_exporter(host)
        yield from with_viewers(exporter, start_exporter(host))
        pause = longest_pause(exporter, HOSTS)
    yield row("Chromium's longest pause", pause, few, f"with {FEW_HOSTS} hosts", HOSTS // FEW_HOSTS)


@contextlib.contextmanager
def pool_of(count):
    with host_with_redis(8) as (host, redis):
        fill(redis, count - 1, WAITERS)
        yield host


def start_exporter(host):
    return Exporter(host, interval=f"{INTERVAL}s")


def with_viewers(exporter, other):
    """The other exporter is scraped as often meanwhile, and has one viewer."""
    before, leaving = megabytes_of(exporter), threading.Event()
    both = exporter.process, other.process
    with ThreadPoolExecutor(VIEWERS + 1) as pool:
        used = list(map(cpu_seconds, both))
        viewers = [pool.submit(view, exporter.url, leaving) for _ in range(VIEWERS)]
        lone_viewer = pool.submit(view, other.url, leaving)
        began, scrapes, megabytes = time.monotonic(), [], []
        try:
            while time.monotonic() - began < SECONDS:
                scrapes.append(seconds_to_scrape(port_of(exporter)))
                scrape(port_of(other))
                megabytes.append(megabytes_of(exporter))
                time.sleep(0.05)
        finally:
            leaving.set()
        seconds = time.monotonic() - began
        shares = [(cpu_seconds(p) - u) / seconds for p, u in zip(both, used, strict=True)]
        readings = len(set().union(*(viewer.result() for viewer in viewers)))
        reading_seconds = next(iter(lone_viewer.result().values()))
    other.stop()
    time.sleep(3 * INTERVAL)
    after, most = megabytes_of(exporter), SECONDS // INTERVAL + 1
    memory = f"{after:.0f} MB, from {before:.0f} MB before and {max(megabytes):.0f} MB meanwhile"
    return [
        (f"readings of the pool in {SECONDS} s", readings, f"{most} at most", readings <= most),
        row("CPU of the exporter with its children", *shares, "with one viewer", 1.5, of_a_core),
        # A scrape that had to wait for a reading would take nearly as long as one.
        row("the slowest scrape", max(scrapes), reading_seconds, "for the first reading", 0.2),
        ("its memory once they have left", memory, "under 100 MB", after < 100),
    ]


def megabytes_of(exporter):
    return sum(process.memory_info().rss for process in family(exporter.process)) / 1e6


def view(url, leaving):
    """Ask as the page does, and return the seconds that it waited for each reading, by its time."""
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), {}
    request = urllib.request.Request(f"{url}/status.json", headers={"Accept-Encoding": "gzip"})
    while not leaving.is_set():
        began = time.perf_counter()
        with opener.open(request, timeout=60) as reply:
            reply.read()
        seen.setdefault(reply.headers["Admit-Read-At"], time.perf_counter() - began)
        leaving.wait(max(float(reply.headers["Admit-Next-In"]), 1) + random.random() / 2)
    return seen


def longest_pause(exporter, hosts):
    """In seconds, while the page loads and then refreshes twice."""
    from page.browser import Tab, chromium

    with chromium() as browser, contextlib.closing(Tab(browser)) as tab:
        tab.page.add_init_script(NOTE_LONG_TASKS)
        tab.page.goto(exporter.url)
        tab.page.wait_for_timeout(2.5 * INTERVAL * 1000)
        longest = tab.page.evaluate("longest")
        assert f"{hosts:,} hosts" in tab.text("#scope")
    return longest / 1000
