"""One host with everything on it: the golden scrape, promtool, and the reference in the docs.

After a deliberate change, write the golden file anew with UPDATE_GOLDEN=1.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from admit.util.users import current_user
from admit_exporter.main import cli
from exporter.harness import GIB
from support import ROOT
from support.host import job

GOLDEN = Path(__file__).with_name("golden.prom")
MANUAL = (ROOT / "docs/lab/metrics.md").read_text()
MACHINE = """
[[gpu]]
nvlink = 0
fan = "40%"
temperature = 61
throttled = ["power_cap"]
ecc_corrected = 3
remapped_rows = 1
pcie_replays = 2
vgpu_licensed = true
xids = {xids}
[[gpu]]
mig = ["3g.40gb", "1g.10gb", "1g.10gb"]
process = [{{pid = 4194305, memory = "2G", slot = 2}}]
"""
# These follow the clock, or how fast the machine is.
UNSTEADY = re.compile(r"\w+(_seconds(_total|_sum|_bucket)?|_joules_total|nvlink_bytes_total)\{")


def steady(text):
    lines = (
        line.rpartition(" ")[0] + " 0" if UNSTEADY.match(line) else line
        for line in text.split("\n")
    )
    text = "\n".join(lines).replace("e+010", "e+10")  # as older client libraries write it
    text = re.sub(r'(?<=[{,])version="[^"]*"', 'version="0"', text)
    text = re.sub(r'booking="\w+"', 'booking="0"', text)
    return re.sub(r'(user|owner)="(?!unknown)[^"]*"', r'\1="tester"', text)


def test_a_scrape_of_everything_is_the_golden_one(make_host, redis, export):
    host = make_host(MACHINE.format(xids=[]), redis)
    exporter = export(host, "--critical-xids", "79")
    host.admit("policy", "set", "max_gpus", "4")
    host.set_machine(MACHINE.format(xids=[13]))
    killed = host.hold("killed", "--devices", "0")
    exporter.shows(lambda s: s.find("admit_lease_info"))
    os.killpg(killed.pid, 9)
    exporter.shows(lambda s: s.endings == {"died": 1})
    host.hold("tenant", "--share", "10G", job_options={"idle": 0})
    host.admit("reserve", "--devices", "1:0", "--for", "1h", "--name", "notebook")
    host.admit("drain", "--devices", "1:1", "--reason", "noisy fan")
    host.admit("reserve", "--devices", "1:0", "--begin", "+1d", "--for", "1h", "--name", "later")
    host.start("sweep", "--name", "lr", "--count", 3, "--devices", 0, "--", *job())
    exporter.shows(lambda s: s.value("admit_queue_waiters") and s.find("admit_sweep_trials"))
    exporter.shows(lambda s: s.value("admit_lease_memory_used_bytes", name="tenant") == 4 * GIB)
    exporter.shows(lambda s: s.total("admit_gpu_utilization_ratio") == 0)
    host.admit("policy", "set", "owners", current_user(), "--host", host.name)
    text = exporter.after_cycles().text

    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
    text = steady(text).replace(
        f"drained by {host.status()['queue'][0]['user']}", "drained by tester"
    )
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert sorted(text.splitlines()) == sorted(GOLDEN.read_text().splitlines())


def declared_metrics():
    from admit_exporter.collectors import calendar, claims, itself, nvml, pool

    return {name for module in (calendar, claims, itself, nvml, pool) for name in module._HELP}


def test_the_manual_lists_exactly_the_metrics_that_can_be_served():
    assert set(re.findall(r"^\| `(admit_\w+)` \|", MANUAL, re.MULTILINE)) == declared_metrics()


def test_the_manual_names_every_label():
    sections = re.split(r"^#+ ", MANUAL, flags=re.MULTILINE)
    served = re.findall(r"^(admit_\w+?)(?:_bucket|_count|_sum)?\{(.*)\}", GOLDEN.read_text(), re.M)
    assert len(served) > 100
    for name, labels in served:
        (section,) = (text for text in sections if f"\n| `{name}` |" in text)
        (row,) = (line for line in section.splitlines() if line.startswith(f"| `{name}` |"))
        told = section.partition("| Metric")[0] + row.split("|")[2] + "`host`"
        assert [key for key in re.findall(r'(\w+)="', labels) if f"`{key}`" not in told] == [], name


@pytest.mark.parametrize(
    "option", [p for p in cli.params if p.expose_value], ids=lambda option: option.name
)
def test_the_manual_has_every_flag_with_its_default(option):
    (row,) = (
        line for line in MANUAL.splitlines() if re.match(rf"\|[^|]*`{option.opts[0]}\b", line)
    )
    assert not isinstance(option.default, str) or f"`{option.default}`" in row


def test_dcgm_names_have_dcgm_units_and_labels(make_host, export):
    host = make_host(MACHINE.format(xids=[]))
    exporter = export(host, "--dcgm-names")
    host.hold("train", "--devices", "0")
    host.set_machine(MACHINE.format(xids=[13, 31]))
    scrape = exporter.shows(
        lambda s: (
            s.value("DCGM_FI_DEV_GPU_UTIL") == 97
            and s.value("DCGM_FI_DEV_XID_ERRORS", gpu="0") == 31
            and s.value("DCGM_FI_PROF_GR_ENGINE_ACTIVE", gpu="0")
        )
    )
    expected = {"FB_USED": 4096, "FB_RESERVED": 479, "FB_FREE": 81559 - 4096 - 479}
    expected |= {"SM_CLOCK": 1980, "GPU_TEMP": 61, "UNCORRECTABLE_REMAPPED_ROWS": 1}
    expected |= {"FAN_SPEED": 40, "CLOCK_THROTTLE_REASONS": 0x4, "CLOCKS_EVENT_REASONS": 0x4}
    assert {name: scrape.value(f"DCGM_FI_DEV_{name}", gpu="0") for name in expected} == expected
    joules = scrape.value("admit_gpu_energy_joules_total", uuid=host.uuids[0])
    assert scrape.value("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", gpu="0") == pytest.approx(
        1000 * joules
    )
    (instance,) = scrape.find("DCGM_FI_DEV_FB_USED", GPU_I_PROFILE="3g.40gb")
    assert (
        instance.labels.items()
        >= {
            "gpu": "1",
            "UUID": host.uuids[1],
            "device": "nvidia1",
            "modelName": "simulated NVIDIA H100 80GB HBM3",
            "Hostname": host.name,
            "GPU_I_ID": "1",
        }.items()
    )
    served = {s.name for s in scrape.samples if s.name.startswith("DCGM")}
    assert served == set(re.findall(r"`(DCGM_FI_(?:DEV|PROF)_\w+)`", MANUAL))
