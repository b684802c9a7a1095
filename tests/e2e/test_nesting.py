"""A nested request says that it is one, and `--no-nest` asks for devices of its own."""

import sys

import pytest

from support.host import ADMIT
from support.library import program

PRINT = "printenv", "CUDA_VISIBLE_DEVICES"
NOTE = "--no-nest asks for a card of its own"
OWN = ADMIT, "run", "--no-nest"


def inside(process, visible="0"):
    return {"ADMIT_LEASE": process.id, "CUDA_VISIBLE_DEVICES": visible}


def test_a_nested_request_says_so_once(host):
    parent = host.hold("parent", "--devices", 0)
    env = inside(parent)
    assert NOTE not in parent.err
    sweep = host.admit("sweep", "--name", "s", "--count", 2, "true", env=env)
    assert sweep.err.count(f"inside lease {parent.id} (parent)") == 1
    assert "--no-nest asks outside" in host.refuses("run", "-n", 2, "true", env=env)
    assert host.hold("child", env=env).err.count(NOTE) == 1
    assert NOTE in host.refuses("run", "--no-wait", "true", env=env, status=75)
    host.wait_in_line("second", env=env).says(NOTE)


def test_each_command_can_ask_for_a_card_of_its_own(make_host, redis):
    host = make_host(2, redis)
    env = inside(host.hold("parent", "--devices", 0))
    own = host.admit("run", "--no-nest", *PRINT, env=env)
    assert (own.out, NOTE in own.err) == ("1\n", False)
    trial = "sh", "-c", 'test "$CUDA_VISIBLE_DEVICES" = 1'
    host.admit("sweep", "--no-nest", "--name", "s", "--count", 1, *trial, env=env)
    assert host.admit("reserve", "--no-nest", "-n", "all", env=env).out == "1\n"
    assert host.devices()[1]["leases"][0]["parent"] is None


@pytest.mark.soak
def test_it_keeps_to_the_devices_that_the_outermost_request_was_allowed(make_host):
    host = make_host(4)
    outer = "run", "--devices", 2, ADMIT, "run", *OWN, "-n", "all", *PRINT
    assert host.admit(*outer, env={"CUDA_VISIBLE_DEVICES": "2,3"}).out == "3\n"
    chosen = "run", "--devices", 0, "env", "CUDA_VISIBLE_DEVICES=2", *OWN, *PRINT
    assert host.admit(*chosen).out == "2\n"


def test_it_never_waits_for_a_lease_around_it(host):
    assert "which it runs inside" in host.refuses("run", "-q", *OWN, "-q", *OWN, "true")


@pytest.mark.soak
def test_it_never_waits_for_its_parents_part_of_the_quota(make_host, redis):
    host = make_host(2, redis)
    host.admit("policy", "set", "max_gpus", "1")
    assert "quota of 1" in host.refuses("run", "-q", *OWN, "true")


def test_the_library_says_so_and_can_leave(host):
    code = """
    for _ in range(2):
        with admit.acquire() as lease:
            assert lease.indices == [0]
    assert "which it runs inside" in refusal(admit.Impossible, n=2, no_nest=True)
    before = dict(os.environ)
    with admit.acquire(no_nest=True) as lease:
        assert (os.environ["CUDA_VISIBLE_DEVICES"], lease.torch_device) == ("1", "cuda:0")
    assert os.environ == before
    """
    err = host.admit("run", "--devices", 0, sys.executable, "-c", program(code)).err
    assert err.count("no_nest=True asks for a card of its own") == 1


@pytest.mark.soak
def test_a_share_may_join_its_parents_card_where_both_fit(make_host):
    host = make_host(1)
    outer, memory = ("run", "-q", "--share", "50G"), ("printenv", "ADMIT_MEMORY_BYTES")
    assert host.admit(*outer, *OWN, "--share", "20G", *memory).out == f"{20 * 2**30}\n"
    assert "which it runs inside" in host.refuses(*outer, *OWN, "--share", "50G", "true")
    assert int(make_host(2).admit(*outer, *OWN, *memory).out) > 70 * 2**30


@pytest.mark.soak
def test_it_needs_no_live_parent(host):
    env = {"ADMIT_LEASE": "0" * 12, "CUDA_VISIBLE_DEVICES": "0", "ADMIT_GPU_UUIDS": host.uuids[0]}
    assert host.admit("run", "--no-nest", "-n", 2, *PRINT, env=env).out == "0,1\n"


@pytest.mark.soak
def test_a_job_submitted_from_a_reservation_says_so_and_can_leave(host):
    reserved = host.admit("reserve", "--devices", 0)
    env = inside(reserved)
    nested = host.admit("submit", "--follow", *PRINT, env=env)
    assert (nested.out.split()[-1], nested.err.count(NOTE)) == ("0", 1)
    own = host.admit("submit", "--follow", "--no-nest", *PRINT, env=env)
    assert (own.out.split()[-1], NOTE in own.err) == ("1", False)
    assert NOTE not in host.admit("run", "--in", reserved.id, "true").err
    for way in ("run", "submit"):
        assert "contradict" in host.refuses(way, "--no-nest", "--in", reserved.id, "true", status=2)


def test_a_step_of_a_job_with_no_gpu_gets_a_card_within_the_jobs_limit(host):
    show = "sh -c 'echo $CUDA_VISIBLE_DEVICES'"
    steps = f"{show}; admit run -q {show}; admit run -q --fallback cpu {show}"
    job_id = host.admit("submit", "-n", 0, "sh", "-c", steps, env={"CUDA_VISIBLE_DEVICES": 1}).out
    host.admit("wait", job_id.strip())
    assert host.admit("logs", job_id.strip()).out == "\n1\n1\n"


def test_of_two_jobs_that_wait_for_each_others_card_one_fails(host):
    script = "touch up$0; until [ -e up$1 ]; do sleep 0.05; done; admit run --no-nest true"
    jobs = [host.start("run", "sh", "-c", script, own, 1 - own) for own in (0, 1)]
    assert sorted(job.ends() for job in jobs) == [0, 125]
    assert sum("would wait for ever" in job.err for job in jobs) == 1
