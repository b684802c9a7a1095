"""Run by `tests/hardware`. Jobs use the real settings, so they wait their turn like anyone's."""

import csv
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import urllib.request

import pytest
from exporter.harness import Scrape

from support import until

pytestmark = [pytest.mark.hardware, pytest.mark.timeout(200)]
ADMIT = [sys.executable, "-m", "admit"]
MIB = 2**20
_JOB = """
import json, os, sys, time
from admit.manage.doctor.cuda_context import open_context

start, uuids = time.time(), open_context()
print(json.dumps({"cuda": uuids, "leased": os.environ["ADMIT_GPU_UUIDS"]}), flush=True)
time.sleep(float(sys.argv[1]))
print(json.dumps({"start": start, "end": time.time()}))
"""
# By nvidia-smi's name: the metric, its unit in nvidia-smi's, and how far two readings may differ.
_READINGS = {
    "memory.total": ("admit_gpu_memory_total_bytes", MIB, 1),
    "memory.used": ("admit_gpu_memory_used_bytes", MIB, 16),
    "utilization.gpu": ("admit_gpu_utilization_ratio", 0.01, 10),
    "temperature.gpu": ("admit_gpu_temperature_celsius", 1, 3),
    "power.draw": ("admit_gpu_power_watts", 1, 30),
    "enforced.power.limit": ("admit_gpu_power_limit_watts", 1, 1),
    "pcie.link.width.current": ("admit_gpu_pcie_link_width", 1, 0),
}


def admit(*arguments):
    return subprocess.run([*ADMIT, *arguments], capture_output=True, text=True, check=False)


def start_job(seconds, *options):
    command = [*ADMIT, "run", "-q", "--name", "hardware-test", "--max-wait", "150s", *options]
    command += ["--", sys.executable, "-c", _JOB, str(seconds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def free():
    def free_now():
        devices = json.loads(admit("status", "--json").stdout)["hosts"][0]["devices"]
        return [device for device in devices if device["state"] == "free"]

    return until(free_now, 10, lambda: "a device is free")


def test_the_self_test_passes(free):
    doctor = admit("doctor", "--self-test")
    print(f"\n{doctor.stdout}")
    assert doctor.returncode == 0, doctor.stderr
    assert "CUDA opened the leased device" in doctor.stdout


def test_a_burst_of_jobs_gets_the_leased_devices_and_never_overlaps(free):
    jobs = [start_job(0.3) for _ in range(min(4 + 3 * len(free), 32))]
    runs = []
    for job in jobs:
        lines = job.communicate()[0].splitlines()
        assert job.returncode == 0
        runs.append({key: value for line in lines for key, value in json.loads(line).items()})
    assert [run["cuda"] for run in runs] == [[r["leased"].replace("-", "")[-32:]] for r in runs]
    runs.sort(key=lambda run: (run["cuda"], run["start"]))
    pairs = (pair for pair in itertools.pairwise(runs) if pair[0]["cuda"] == pair[1]["cuda"])
    gaps = [later["start"] - earlier["end"] for earlier, later in pairs]
    assert min(gaps, default=0) >= 0
    if gaps:
        print(f"\n{len(runs)} jobs; median gap on a device {statistics.median(gaps):.3f} s")


def test_no_wait_gets_a_device_that_a_limit_has_just_freed(free):
    device = "--devices", free[0]["uuid"]
    job = start_job(60, *device, "--time-limit", "5s")
    assert "cuda" in job.communicate()[0]
    assert job.returncode == 124
    after = admit("run", *device, "--no-wait", "--", "true")
    assert after.returncode == 0, after.stderr


@pytest.fixture
def scrape(scratch):
    """From an exporter apart from the pool, so that it can neither publish nor drain."""
    apart = {"ADMIT_REDIS_URL": "", "ADMIT_LOCK_DIR": str(scratch / "claims")}
    command = [sys.executable, "-c", "from admit_exporter.main import main; main()"]
    command += ["--listen", "127.0.0.1:0", "--interval", "1s"]
    log = scratch / "exporter.log"
    with log.open("w") as err:
        exporter = subprocess.Popen(command, stderr=err, env=os.environ | apart)
    try:
        url = until(lambda: re.search(r"serving (\S+)", log.read_text()), what=log.read_text)[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def get():
            with opener.open(url, timeout=30) as reply:
                return Scrape(reply.read().decode())

        yield get
    finally:
        exporter.terminate()
        exporter.wait()


def test_the_exporter_agrees_with_nvidia_smi(free, scrape):
    """Only the leased GPU is compared, since others' jobs change the rest from moment to moment."""
    device = free[0]
    query = ["nvidia-smi", "-i", str(device["index"]), "--format=csv,noheader,nounits"]
    query.append(f"--query-gpu={','.join(['uuid', 'name', 'driver_version', *_READINGS])}")
    compared = {}

    def differences():
        metrics = scrape()
        [row] = csv.reader([subprocess.check_output(query, text=True)], skipinitialspace=True)
        uuid, name, driver, *values = row
        identity = {"uuid": uuid, "name": name, "driver_version": driver}
        found = [] if metrics.find("admit_gpu_info", **identity) else [identity]
        for (field, (metric, unit, slack)), text in zip(_READINGS.items(), values, strict=True):
            in_mig_mode = device["kind"] == "mig" and field.startswith("memory")
            if not text.startswith("[") and not in_mig_mode:  # as in [N/A]
                ours = metrics.value(metric, uuid=uuid)
                compared[field] = float(text), None if ours is None else ours / unit
                if ours is None or abs(ours / unit - float(text)) > slack:
                    found.append((field, *compared[field]))
        return found

    with start_job(120, "--devices", device["uuid"]) as job:
        try:
            assert job.stdout.readline()
            until(lambda: not differences(), 30, differences)
        finally:
            job.terminate()
    print(f"\nnvidia-smi and the exporter: {compared}")
    assert compared
