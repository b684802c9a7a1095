"""The exporter beside nvitop-exporter, and its cost on the largest host."""

import contextlib
import http.client
import statistics
import subprocess
import sys
import time

import psutil
from exporter.harness import Exporter

from bench import host_with_redis, of_a_core, row
from support import ROOT, free_port, until

PEER = "nvitop-exporter==1.7.2"
PEER_FOLDER = ROOT / ".tools" / PEER.replace("==", "-")
ALL_SLICED = f"[[gpu]]\ncount = 8\nmig = {['1g.10gb'] * 7}"
# The simulator sits beneath the peer's own copy of pynvml, as it does beneath admit's.
RUN_PEER = """
import os, sys
sys.path.insert(0, {folder!r})
import pynvml
from admit.gpu.simulator.library import SimulatedLibrary
pynvml.nvmlLib = SimulatedLibrary(os.environ["TEST_MACHINE"])
from nvitop_exporter.cli import main
sys.argv[1:] = ["--bind-address", "127.0.0.1", "--port", "{port}", "--interval", "10"]
main()
"""
HOLD_EVERYTHING = """
import os, time
import admit
from admit.gpu.simulator.contexts import open_context
from admit.gpu.simulator.job import work
from admit.gpu.simulator.machine import SimulatedMachine
folder = SimulatedMachine(os.environ["TEST_MACHINE"]).contexts
leases = [admit.acquire(set_env=False, name=f"job{{n}}") for n in range({count})]
contexts = [open_context(folder, lease.uuids[0], 2**32) for lease in leases]
print("holding", flush=True)
work(contexts, 3600)
"""


def measure():
    return [beside_the_peer(), *on_the_largest_host()]


def start_peer(host):
    """Returns its process and its port, once it serves."""
    if not PEER_FOLDER.exists():
        install = ["pip", "install", "-q", "--disable-pip-version-check", "--target", PEER_FOLDER]
        subprocess.run([sys.executable, "-m", *install, PEER], check=True)
    port = free_port()
    peer = host.start_python(RUN_PEER.format(folder=str(PEER_FOLDER), port=port))
    until(lambda: serves_processes(port), what=lambda: peer.err)
    return peer, port


def beside_the_peer():
    with host_with_redis(8) as (host, _):
        hold_everything(host, 8)
        ports = port_of(Exporter(host, interval="10s")), start_peer(host)[1]
        time.sleep(11)  # each has then read every GPU twice
        rounds = [[seconds_to_scrape(port) for port in ports] for _ in range(300)]
        counts = [series_in(scrape(port)) for port in ports]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    ours, theirs = (
        f"{seconds / count * 1e6:.1f} µs a series ({seconds * 1000:.1f} ms for {count})"
        for seconds, count in zip(medians, counts, strict=True)
    )
    met = medians[0] / counts[0] <= medians[1] / counts[1]
    return "a scrape of 8 leased GPUs", ours, f"nvitop-exporter's {theirs}", met


def on_the_largest_host():
    with host_with_redis(ALL_SLICED) as (host, _):
        hold_everything(host, 56)
        peer, peers_port = start_peer(host)
        exporter = Exporter(host, interval="10s")
        series = len(exporter.shows(lambda s: s.find("admit_mig_activity_ratio")).samples)
        assert exporter.scrape().states == ["leased"] * 56
        both = exporter.process, peer
        began, used = time.monotonic(), list(map(cpu_seconds, both))
        for _ in range(4):
            time.sleep(15)
            scrape(port_of(exporter))
            scrape(peers_port)
        seconds = time.monotonic() - began
        shares = [(cpu_seconds(p) - u) / seconds for p, u in zip(both, used, strict=True)]
        peer.kill()
        exporter.stop()

        # It reads as often as it can, so that a leak in either path would show.
        exporter, megabytes = Exporter(host, interval="200ms"), []
        for _ in range(10):
            for _ in range(1000):
                scrape(port_of(exporter))
            exporter.after_cycles(10)
            megabytes.append(sum(p.memory_info().rss for p in family(exporter.process)) / 1e6)
    early, late = megabytes[1], megabytes[-1]
    what = f"56 leased MIG instances ({series} series), with the helper and its simulator"
    return [
        row(f"{what}: CPU", *shares, "for nvitop-exporter", 1.5, of_a_core),
        (f"{what}: memory", f"{max(megabytes):.0f} MB", "under 100 MB", max(megabytes) < 100),
        (
            "memory from scrape 2,000 to 10,000",
            f"{early:.1f} MB to {late:.1f} MB",
            "within 2 MB",
            late - early < 2,
        ),
    ]


def hold_everything(host, count):
    holder = host.start_python(HOLD_EVERYTHING.format(count=count))
    until(lambda: "holding" in holder.out, 300, lambda: holder.err)


def port_of(exporter):
    return int(exporter.url.rpartition(":")[2])


def scrape(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        client.request("GET", "/metrics")
        return client.getresponse().read()


def serves_processes(port):
    with contextlib.suppress(OSError):
        return b"\nprocess_gpu_memory" in scrape(port)


def seconds_to_scrape(port):
    began = time.perf_counter()
    scrape(port)
    return time.perf_counter() - began


def series_in(page):
    return sum(not line.startswith(b"#") for line in page.splitlines())


def family(started):
    process = psutil.Process(started.pid)
    return [process, *process.children()]


def cpu_seconds(started):
    return sum(sum(process.cpu_times()[:4]) for process in family(started))
