"""`admit doctor`: its account of each card, its self-test and its capture."""

import os
import subprocess
import sys

import pytest

from admit.machine.machine import Machine
from admit.manage.doctor import cards
from admit.util import mounts
from support import ROOT
from support.acl import redis_under_shipped_acl

MIXED = """
[[gpu]]
[[gpu]]
[[gpu]]
process = [{pid = 4242, name = "ollama", memory = "9G"}]
[[gpu]]
used = "1500M"
[[gpu]]
fabric = "waiting"
[[gpu]]
recovery_action = 2
[[gpu]]
persistence = false
[[gpu]]
mig = ["3g.40gb", "", "1g.10gb"]
"""


def test_each_card_that_is_not_free_has_its_cause_and_remedy(make_host):
    host = make_host(MIXED)
    host.hold("train", "--devices", 0)
    host.admit("drain", "--devices", 1, "--reason", "fan")
    lines = host.admit("doctor").out.splitlines()
    for words in (
        ("GPU 0 is held by", "train", "admit cancel"),
        ("GPU 1 is drained", "fan", "admit undrain"),
        ("GPU 2 is in use", "pid 4242", "add 'ollama' to ignore_processes"),
        ("GPU 3 has over", 'max_used = "2G"'),
        ("GPU 4 is never granted", "start nvidia-fabricmanager"),
        ("GPU 5 is never granted", "then reboot"),
        ("persistence mode is off", "nvidia-persistenced"),
    ):
        assert any(all(word in line for word in words) for line in lines), (words, lines)
    assert not any("GPU 6" in line or "GPU 7" in line for line in lines)


@pytest.mark.parametrize(("options", "warns"), [("rw,hidepid=invisible", True), ("rw", False)])
def test_hidepid(host, monkeypatch, options, warns):
    device, table = os.stat("/proc").st_dev, host.folder / "mountinfo"
    table.write_text(f"1 0 {os.major(device)}:{os.minor(device)} / /proc rw - proc proc {options}")
    monkeypatch.setattr(mounts, "MOUNT_TABLE", table)
    with Machine(host.settings(state_dir=host.folder / "state")) as machine:
        assert any("hidepid" in text for _, text in cards.check_cards(machine)) == warns


def test_a_user_with_no_url_is_told_of_the_hosts_pool(make_host, redis):
    host = make_host(2, redis)
    host.hold("pooled")
    alone = {"ADMIT_REDIS_URL": ""}
    assert "you have no redis_url" in host.admit("doctor", env=alone).out
    assert "you have no redis_url" in host.admit("run", "true", env=alone).err
    assert "redis_url" not in host.admit("run", "true").err


def test_the_rule_that_loses_data_is_found(make_host, make_redis):
    server = redis_under_shipped_acl(make_redis)
    host = make_host(1, server)
    login = server.client.get_connection_kwargs()
    operator = f"redis://operator:{login['password']}@127.0.0.1:{server.port}"
    as_admit, as_operator = {}, {"ADMIT_REDIS_URL": operator}

    def warns(env):
        process = host.start("doctor", env=env)
        process.ends()
        return "user default off ~* &* +@all" in process.out

    assert (warns(as_admit), warns(as_operator)) == (False, False)
    server.client.execute_command("ACL SETUSER default reset")
    server.client.execute_command("ACL SETUSER admit -@all +@all -acl")
    at_risk = server.client.info()["redis_version"].startswith("7.")
    assert (warns(as_admit), warns(as_operator)) == (at_risk, True)


def test_the_self_test_leases_each_free_device_and_times_its_clearing(make_host):
    host = make_host('[[gpu]]\n[[gpu]]\nlinger = "1s"\n[[gpu]]\nmig = ["3g.40gb"]')
    host.hold("train", "--devices", 0)
    lines = [
        line for line in host.admit("doctor", "--self-test").out.splitlines() if "CUDA" in line
    ]
    assert [line.split()[4] for line in lines] == ["1:", "2:0:"]
    assert all("NVML shows the process, and its memory cleared in" in line for line in lines)
    assert host.states()[0] == "leased"
    assert len(host.scan().held) == 1


def test_the_self_test_notices_a_driver_that_lists_no_process(make_host):
    host = make_host('[[gpu]]\n[[fault]]\ncall = "nvmlDeviceGetComputeRunning"\nerror = 3')
    assert "NVML does not list the process" in host.admit("doctor", "--self-test").out


def test_the_context_is_opened_through_libcuda(host):
    library = host.folder / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/libcuda.c"]
    subprocess.run(build, check=True)
    real = {"ADMIT_SIMULATE": None, "LD_LIBRARY_PATH": host.folder, "CUDA_VISIBLE_DEVICES": "1"}
    real["TEST_UUIDS"] = "a" * 32 + "b" * 32

    def answer(**more):
        code = "from admit.manage.doctor.cuda_context import main; main()"
        process = host.spawn(sys.executable, "-c", code, env=real | more)
        assert process.ends() == 0
        return process.out

    assert answer() == '{"uuids": ["' + "b" * 32 + '"]}\n'
    assert "cuInit failed with CUDA error 802" in answer(TEST_CUDA_ERROR=802)


def test_a_capture_replays_as_the_same_machine(make_host):
    host = make_host(MIXED)
    host.admit("doctor", "--capture", "capture.toml")

    def seen(**options):
        return [device | {"uuid": None} for device in host.devices(**options)]

    assert seen(env={"ADMIT_SIMULATE": "capture.toml"}) == seen()
    assert host.uuids[0] not in (host.folder / "capture.toml").read_text()
    (host.folder / "thesis.tex").write_text("years of work")
    host.admit("doctor", "--capture", "thesis.tex", status=125)
    assert (host.folder / "thesis.tex").read_text() == "years of work"
