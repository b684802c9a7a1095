"""Machines that differ from a plain server, and drivers that are slow to answer or to clear."""

import os

import pytest

from admit.gpu.simulator.machine import PRESETS
from support import until
from support.host import job

PRINT = "printenv", "CUDA_VISIBLE_DEVICES"
# By preset: the options of a request, and the devices that it gets.
GRANTS = {
    "a100-mig": ([], "MIG-"),
    "b200": (["-n", 8], "0,1,2,3,4,5,6,7\n"),
    "dgx-station": (["-n", "all"], "0,1,2,4\n"),
    "gb10": (["--share", "60G", "--min-mem", "100G"], "0\n"),
    "gh200": (["--share", "90G"], "0\n"),
    "jetson-orin": ([], "0\n"),
    "mps": (["--share", "10G"], "GPU-"),
    "no-persistence": ([], "0\n"),
    "remote-desktop": ([], "0\n"),
    "wsl2": ([], "0\n"),
}
REFUSALS = {"fabric-down": "NVLink fabric is not up", "needs-reset": "needs a reset"}
assert {*GRANTS, *REFUSALS} == {path.stem for path in PRESETS.glob("*.toml")}


@pytest.mark.parametrize("preset", GRANTS)
def test_a_job_runs_on(host, preset):
    host.env["ADMIT_SIMULATE"] = preset
    options, devices = GRANTS[preset]
    host.admit("run", "--no-wait", "-n", 1, "true")
    assert host.admit("run", "--no-wait", *options, "--", *PRINT).out.startswith(devices)


@pytest.mark.parametrize("preset", REFUSALS)
def test_a_job_is_refused_with_the_true_cause_on(host, preset):
    host.env["ADMIT_SIMULATE"] = preset
    assert REFUSALS[preset] in host.refuses("run", "--no-wait", "true", status=75)


def test_a_threshold_and_a_programs_name_can_be_set_once(make_host):
    host = make_host('[[gpu]]\nprocess = [{pid = 4242, name = "ollama", memory = "1G"}]')
    assert host.states() == ["busy"]
    for setting in ({"ADMIT_MAX_USED": "2G"}, {"ADMIT_IGNORE_PROCESSES": "obs, Ollama"}):
        assert host.states(env=setting) == ["free"]
        host.admit("run", "--no-wait", "true", env=setting)


@pytest.mark.parametrize("call", ["nvmlDeviceGetMemoryInfo", "nvmlDeviceGetComputeRunning"])
def test_a_card_that_cannot_be_read_is_not_free(make_host, call):
    host = make_host(f'[[gpu]]\n[[fault]]\ncall = "{call}"\nerror = 10')
    assert "NVML error 10" in host.refuses("run", "--no-wait", "true", status=75)


def test_a_forbidden_card_is_not_waited_for(make_host):
    host = make_host("[[gpu]]\ncount = 2\n[[fault]]\ngpu = 1\nerror = 4")
    assert "only 1 device" in host.refuses("run", "-n", 2, "true")


def test_a_bad_inherited_list_is_blamed_only_when_it_is_the_cause(host):
    inherited = {"CUDA_VISIBLE_DEVICES": "1"}
    assert "unset CUDA_VISIBLE_DEVICES" in host.refuses("run", "-n", 2, "true", env=inherited)
    assert "unset" not in host.refuses("run", "-n", 3, "true", env=inherited)


def calls_of(host, *arguments):
    log = host.folder / "calls"
    log.write_text("")
    host.admit(*arguments)
    return log.read_text().split()


def test_a_start_on_eight_gpus_makes_at_most_fifty_calls(make_host, any_redis):
    host = make_host('call_log = "calls"\n[[gpu]]\ncount = 8\nnvlink = 0', any_redis)
    first_after_a_boot = calls_of(host, "run", "true")
    assert first_after_a_boot.count("nvmlDeviceGetP2PStatus") == 28
    for options in ([], ["--devices", 7]):
        calls = calls_of(host, "run", *options, "true")
        assert len(calls) <= 50, calls
        assert calls.count("nvmlDeviceGetMemoryInfo_v2") == 1, "the live check"


def test_no_index_is_given_past_a_card_that_has_come_to_need_a_reset(make_host):
    host = make_host("[[gpu]]\ncount = 2")
    assert host.admit("run", "--devices", 1, *PRINT).out == "1\n"
    before = host.machine_file.stat()
    host.set_machine("[[gpu]]\nrecovery_action = 1\n[[gpu]]")
    # As on hardware, the cache of the cards stays valid.
    os.utime(host.machine_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert host.admit("run", "--devices", 1, *PRINT).out == f"{host.uuids[1]}\n"


def test_links_are_not_read_where_there_is_no_choice(make_host):
    host = make_host('call_log = "calls"\n[[gpu]]\ncount = 4')
    for options in (["-n", 4], ["--devices", 2]):
        assert "nvmlDeviceGetP2PStatus" not in calls_of(host, "run", *options, "true")


def test_no_wait_outlasts_memory_that_is_slow_to_clear(make_host):
    host = make_host('[[gpu]]\nlinger = "2s"')
    host.admit("run", "--", *job(work=0.1))
    host.admit("run", "--no-wait", "--", *job(work=0.1))
    host.admit("sweep", "--name", "s", "--no-wait", "--count", 2, "--", *job(work=0.1))
    runs = host.ledger.runs()
    assert len(runs) == 4
    assert min(host.ledger.gaps()) > 1.5, "a job started on memory that had not cleared"


def test_memory_that_never_clears_is_outside_use(make_host):
    host = make_host('[[gpu]]\nused = "9G"')
    assert "in use outside admit" in host.refuses("run", "--no-wait", "true", status=75)


def test_a_working_job_is_followed_when_another_card_leaves_the_list(make_host):
    cards = [f'[[gpu]]\nuuid = "GPU-{n}0000000-0000-0000-0000-000000000000"\n' for n in range(3)]
    host = make_host("".join(cards))
    wrapper = host.hold("job", "--devices", 1, "--ids", "uuid", "--idle-timeout", "2s")
    until(lambda: host.devices()[1]["utilization_ratio"])
    host.set_machine("".join(cards[1:]))
    # A job that is idle from now on is the clock: by its end, a mistake would have struck too.
    host.admit("run", "--idle-timeout", "4s", "sleep", 600, status=124)
    host.finish("job")
    assert wrapper.ends() == 0, wrapper.err


def test_video_work_is_not_idleness(make_host):
    host = make_host('[[gpu]]\ncodec_utilization = "40%"\n[[gpu]]')
    encoder = host.start("run", "--devices", 0, "--idle-timeout", "1s", "sleep", 600).says("runs")
    host.admit("run", "--devices", 1, "--idle-timeout", "3s", "sleep", 600, status=124)
    assert encoder.poll() is None


def test_a_waiter_lets_go_of_the_driver_until_its_card_is_reset(make_host):
    host = make_host("[[gpu]]\nrecovery_action = 1")
    host.wait_in_line("job")
    until(lambda: not host.helpers())
    host.set_machine("[[gpu]]")
    host.running("job")
