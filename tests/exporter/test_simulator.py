"""The simulator's file and its job, as docs/jobs/simulator.md gives them."""

import re
import sys

import pytest

from admit.gpu.simulator import machine
from exporter.harness import GIB
from support import ROOT, until

MANUAL = (ROOT / "docs/jobs/simulator.md").read_text()
JOB = [sys.executable, "-m", "admit.gpu.simulator.job"]


def test_the_manual_has_every_key_and_flag(host):
    tables = machine._MACHINE_KEYS, machine._GPU_KEYS, machine._PROCESS_KEYS, machine._FAULT_KEYS
    usage = host.spawn(*JOB, "--help")
    usage.ends()
    names = {*(key for table in tables for key in table), *re.findall(r"\[(--[a-z-]+)", usage.out)}
    assert "--work" in names
    assert [name for name in names if not re.search(rf"`(\[\[)?{name}\b", MANUAL)] == []


def test_the_example_works_as_windows_would_save_it(host):
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    path = host.folder / "lab.toml"
    path.write_bytes(b"\xef\xbb\xbf" + example.replace("\n", "\r\n").encode())
    states = host.states(env={"ADMIT_SIMULATE": path})
    assert states == ["free", "free", "busy", "free", "free", "unhealthy"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('xids = ["79"]', "xids: '79' won't do; use a whole number"),
        ('throttled = ["power"]', "did you mean power_cap?"),
        ("temprature = 40", "did you mean temperature?"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line(make_host, line, words):
    assert words in make_host(f"[[gpu]]\n{line}").refuses("status")


def test_the_job_shows_its_memory_and_utilisation(host):
    flags = ["--work", "1h", "--memory", "3G", "--utilization", "30%"]
    host.spawn(*JOB, *flags, env={"CUDA_VISIBLE_DEVICES": "1,1"})

    def use():
        return [(d["memory_used_bytes"], d["utilization_ratio"]) for d in host.devices()]

    until(lambda: use() == [(0, 0), (6 * GIB, 0.6)], what=use)
