"""`usage`, against jobs of known memory and load."""

import json
import sys

import pytest

from admit.util.units import GIB, MIB
from support import until
from support.host import job
from support.submitting import becomes, status_of, submit

KEYS = "gpu_memory_peak_bytes", "gpu_utilization_ratio", "host_memory_peak_bytes", "cpu_seconds"
# It works in bursts from a forked child, which shares its memory. It notes its CPU and its age.
BURSTS = """
import os, sys, time
from admit.gpu.simulator.job import start_cuda, work
ballast = bytearray(400 << 20)
while time.process_time() < 0.5:
    pass
if not os.fork():
    contexts = start_cuda(3 << 30, 0.8)
    for _ in range(3):
        work(contexts, 1)
        time.sleep(1)
    os._exit(0)
*_, of_child = os.wait3(0)
del ballast  # or freeing it would take CPU after the count
born = int(open("/proc/self/stat").read().split()[21]) / os.sysconf("SC_CLK_TCK")
with open(sys.argv[1], "w") as file:
    cpu_seconds = time.process_time() + of_child.ru_utime + of_child.ru_stime
    print(cpu_seconds, time.clock_gettime(time.CLOCK_BOOTTIME) - born, file=file)
os._exit(0)
"""
LIBRARY = """
import time, admit
from admit.gpu.simulator.job import start_cuda, work
before = bytearray(300 << 20)
del before
while time.process_time() < 1:
    pass
with admit.acquire(name="library"):
    work(start_cuda(2 << 30, 0.4), 6)
"""


def leases(host):
    found = json.loads(host.admit("report", "--leases", "--json").out)["leases"]
    return {lease["name"]: lease for lease in found}


def test_jobs_trials_and_leases_say_what_they_used(make_host, redis):
    host = make_host(5, redis)
    (host.folder / "bursts.py").write_text(BURSTS)
    bursts = "--", sys.executable, "bursts.py"
    job_id = submit(host, "--name", "job", "-n", 2, *bursts, "job")
    started = [
        host.start("run", "--name", "run", *bursts, "run"),
        host.start("sweep", "--name", "trial", "--count", 1, *bursts, "trial"),
        host.start_python(LIBRARY),
    ]
    assert [process.ends() for process in started] == [0] * 3
    of_job, found = becomes(host, job_id, "done")["usage"], leases(host)
    for name in "job", "run", "trial":
        cpu_seconds, age = map(float, (host.folder / name).read_text().split())
        lease, load = found[name], 0.8 * 3 / age
        assert tuple(lease["usage"]) == KEYS
        assert lease["usage"]["gpu_memory_peak_bytes"] == 3 * GIB
        assert lease["usage"]["host_memory_peak_bytes"] == pytest.approx(415 * MIB, rel=0.05)
        assert lease["usage"]["cpu_seconds"] == pytest.approx(cpu_seconds, rel=0.05, abs=0.1)
        # On a busy machine, a job takes some time to exit.
        assert lease["usage"]["gpu_utilization_ratio"] == pytest.approx(load, rel=0.1)
    assert of_job == found["job"]["usage"]
    (trial,) = host.status("--sweep", "trial")["trials"]
    assert trial["usage"] == found["trial"]["usage"]
    memory, load, host_memory, cpu_seconds = found["library"]["usage"].values()
    assert (memory, load) == (2 * GIB, pytest.approx(0.4, rel=0.05))
    assert (host_memory < 100 * MIB, cpu_seconds < 0.5) == (True, True), "from before the lease"
    rows = json.loads(host.admit("report", "--by", "name", "--json").out)["rows"]
    assert {row["key"]: row["gpu_utilization_ratio"] for row in rows} == pytest.approx(
        {name: lease["usage"]["gpu_utilization_ratio"] for name, lease in found.items()}
    )
    assert f" {load:.0%} " in host.admit("report", "--by", "name").out


def test_running_shares_are_charged_their_own_memory_with_no_redis(make_host):
    host = make_host(1)
    ids = {gib: submit(host, "--share", "10G", "--", *job(gib=gib, until="done")) for gib in (2, 7)}
    no_gpu = submit(host, "-n", 0, "--", *job(until="done"))

    def usage(job_id):
        return status_of(host, job_id)["usage"]

    for gib, job_id in ids.items():
        assert until(lambda i=job_id: usage(i)["gpu_memory_peak_bytes"]) == gib * GIB
    assert usage(no_gpu)["host_memory_peak_bytes"] > MIB
    (host.folder / "done").touch()
    ended = becomes(host, no_gpu, "done")["usage"]
    assert [value is None for value in ended.values()] == [True, True, False, False]


def test_the_process_that_has_opened_the_driver_ends_with_each_reading(make_host):
    host = make_host('[[gpu]]\n[[fault]]\ncall = "nvmlInit"\ndelay = "0.3s"')
    host.hold("job")
    seen = set()
    until(lambda: seen.update(host.resident_helpers()) or len(seen) > 3)
    until(lambda: len(host.resident_helpers()) == 1)
    assert host.helpers() == []


def test_a_hung_driver_holds_up_no_ending(make_host, redis):
    host = make_host("[[gpu]]", redis)
    wrapper = host.hold("job")
    until(lambda: (usage := host.scan().held[0].usage) and usage.gpu_memory_peak_bytes)
    host.set_machine('[[gpu]]\n[[fault]]\ndelay = "1h"')
    host.finish("job")
    assert wrapper.ends() == 0
    assert leases(host)["job"]["usage"]["cpu_seconds"] is not None
    host.assert_clean()


def test_run_says_that_a_long_job_has_wasted_its_card(host):
    hurried = "import admit.views.advice as a, admit.cli.main as m; a.LONG_SECONDS = 1; m.main()"
    command = sys.executable, "-m", "admit.gpu.simulator.job", "--work", "4s", "--utilization", "5%"
    wrapper = host.spawn(sys.executable, "-c", hurried, "run", "--", *command)
    assert wrapper.ends() == 0
    _, closing = wrapper.err.splitlines()
    assert "the card was mostly idle" in closing
    assert "`--share 5G` would do" in closing
