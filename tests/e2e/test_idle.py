"""Idle reclaim ends only what is certainly idle."""

import pytest

from support import until
from support.host import job


def test_an_idle_job_is_warned_and_then_ended_by_policy(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "idle_timeout", "1s")
    said = host.admit("run", "--idle-timeout", "1h", "--", *job(idle=600), status=124).err
    assert said.index("it will be reclaimed after 1s") < said.index("for 1s; ending the job")
    host.assert_clean()


def test_a_working_job_is_left_alone(host):
    assert "ending" not in host.admit("run", "--idle-timeout", "2s", "--", *job(work=5)).err


def test_a_job_that_works_in_bursts_is_left_alone(host):
    code = "from admit.gpu.simulator.job import *\nc = start_cuda()\n"
    code += "for _ in range(3): work(c, 0.01); time.sleep(2.2)"
    host.admit("run", "--idle-timeout", "3s", "python", "-c", code)


@pytest.mark.parametrize("machine", ['[[gpu]]\nmig = ["1g.10gb"]', "[[gpu]]"])
def test_a_job_is_never_ended_on_a_reading_that_is_unknown(make_host, machine):
    host = make_host(machine)
    fault = '\n[[fault]]\ncall = "nvmlDeviceGetUtilization"\nerror = 999'
    process = host.start("run", "--idle-timeout", "2s", "--", *job(tag="a", work=0.5, idle=5))
    host.running("a")
    if "mig" not in machine:
        host.set_machine(machine + fault)
    assert process.ends() == 0


def test_an_idle_reservation_is_released(make_host, any_redis):
    host = make_host(1, any_redis)
    host.admit("reserve", "--idle-timeout", "1s")
    host.admit("run", "true")
    host.assert_clean()
    until(lambda: not any_redis or not any_redis.live_keys())
