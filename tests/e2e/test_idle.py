"""Idle reclaim ends only what is certainly idle.

Each test of what it spares also has it end something, or it would pass with reclaim switched off.
"""

import pytest
from faults.checks import TWO_CARDS, finishes

from support import until
from support.host import job


def test_an_idle_job_is_warned_and_then_ended_by_policy(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "idle_timeout", "1s")
    said = host.admit("run", "--idle-timeout", "1h", "--", *job(idle=600), status=124).err
    assert said.index("it will be reclaimed after 1s") < said.index("for 1s; ending the job")
    host.assert_clean()


@pytest.mark.parametrize(
    "work",
    ["work(contexts, 5)", "for _ in range(3): work(contexts, 0.01); time.sleep(2.2)"],
    ids=["steady", "in bursts"],
)
def test_a_job_is_left_alone_until_its_work_stops(host, work):
    code = f"from admit.gpu.simulator.job import *\ncontexts = start_cuda()\n{work}\n"
    code += "print('worked', flush=True); time.sleep(600)"
    process = host.admit("run", "--idle-timeout", "3s", "python", "-c", code, status=124)
    assert process.out == "worked\n"


def test_a_job_is_not_ended_while_its_utilisation_is_unknown(make_host):
    host = make_host(TWO_CARDS)
    unknown = host.hold("unknown", "--devices", 0, "--idle-timeout", "2s")
    host.set_machine(
        f'{TWO_CARDS}[[fault]]\ngpu = 0\ncall = "nvmlDeviceGetUtilization"\nerror = 999'
    )
    # A job that starts later, with a longer timeout, shows by its end that time is up.
    host.admit("run", "--idle-timeout", "4s", "sleep", 600, status=124)
    finishes(host, "unknown", unknown)


def test_a_job_on_a_mig_instance_is_told_that_it_is_never_reclaimed(make_host):
    host = make_host('[[gpu]]\nmig = ["1g.10gb"]\n[[gpu]]')
    sliced = host.hold("sliced", "--mig", "any", "--idle-timeout", "1s", job_options={"idle": 0})
    sliced.says("never reclaimed as idle")
    host.admit("run", "--idle-timeout", "3s", "sleep", 600, status=124)
    finishes(host, "sliced", sliced)


def test_an_idle_reservation_is_released(make_host, any_redis):
    host = make_host(1, any_redis)
    host.admit("reserve", "--idle-timeout", "1s")
    host.admit("run", "true")
    host.assert_clean()
    until(lambda: not any_redis or not any_redis.live_keys())
