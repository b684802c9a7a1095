"""The live check, through the real bindings."""

import pytest

from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.machine.machine import Machine
from admit.model.request import parse_request
from support import until
from support.host import job

SHOW = "printenv", "CUDA_VISIBLE_DEVICES"
OUTSIDER = '[[gpu]]\nprocess = [{pid = 4242, memory = "3G"}]\n'
MIG = '[[gpu]]\nmig = ["3g.40gb", "", "1g.10gb"]\n'


def granted(host, *options, **keywords):
    return host.admit("run", "--no-wait", *options, *SHOW, **keywords).out.strip()


def test_no_busy_or_broken_card_is_handed_out(make_host):
    broken = [
        "needs_reset = true",
        "remap_failed = true",
        'compute_mode = "prohibited"',
        "mig = []",
    ]
    cards = OUTSIDER + "".join(f"[[gpu]]\n{line}\n" for line in [*broken, "", ""])
    host = make_host(cards + "[[fault]]\ngpu = 5\nerror = 15")
    assert host.states() == ["busy", *["unhealthy"] * 5, "free"]
    # CUDA may skip the lost card, so an index could mean another.
    assert granted(host, "-n", "1-all") == host.uuids[6]


def test_a_waiter_starts_when_an_outside_process_leaves(make_host):
    host = make_host("[[gpu]]")
    outsider = host.spawn(*job(tag="outsider", until="outsider.done"))
    host.running("outsider")
    until(lambda: host.states() == ["busy"])
    assert f"outside admit by pid {outsider.pid}" in host.wait_in_line("waiter").err
    host.finish("outsider", "waiter")
    host.assert_clean()
    assert host.ledger.gaps()[0] > 0


def test_max_used_and_max_util_set_what_is_tolerated(make_host):
    host = make_host(OUTSIDER + 'utilization = "40%"')
    assert granted(host, "--max-used", "5%") == "0"
    refusal = host.refuses("run", "--no-wait", "--max-used=5%", "--max-util=10%", "true", status=75)
    assert "over 10% utilisation" in refusal


def test_mig_instances_are_leased_one_by_one_by_uuid(make_host, redis):
    host = make_host("[[gpu]]\n" + MIG, redis)
    whole, _, large, small = host.uuids
    assert granted(host, "-n", "all", "--ids", "index") == "0"
    host.hold("small", "--mig", "1g.10gb")
    assert host.running("small").uuids == list(redis.leases()) == [small]
    assert granted(host, "--mig", "any") == large
    assert granted(host) == whole
    shown = [(d["kind"], d["label"], d["state"]) for d in host.devices()]
    assert shown == [("gpu", "0", "free"), ("mig", "1:0", "free"), ("mig", "1:2", "leased")]


def test_compute_instances_of_one_gpu_instance_count_once(make_host):
    host = make_host('[[gpu]]\nmig = ["1c.2g.20gb", "1c.2g.20gb"]')
    host.hold("first")
    host.refuses("run", "--no-wait", "true", status=75)


def test_an_inherited_list_is_the_pool(make_host):
    host = make_host(4)
    assert granted(host, "-n", "all", env={"CUDA_VISIBLE_DEVICES": "3,1"}) == "3,1"
    assert granted(host, env={"CUDA_VISIBLE_DEVICES": host.uuids[2][:12]}) == host.uuids[2]
    assert "has no GPU" in host.refuses("run", "true", env={"CUDA_VISIBLE_DEVICES": ""})


def test_an_old_driver(make_host):
    host = make_host(f'driver = "470.256.02"\n{OUTSIDER}[[gpu]]')
    assert host.states() == ["busy", "free"]


@pytest.mark.parametrize("fault", ['delay = "1h"', "crash = true"])
def test_a_card_that_hangs_or_crashes_the_driver_costs_only_itself(make_host, fault):
    host = make_host(
        f'[[gpu]]\ncount = 2\n[[fault]]\ngpu = 0\ncall = "nvmlDeviceGetMemory"\n{fault}'
    )
    assert granted(host, env={"ADMIT_DRIVER_TIMEOUT": "2s"}) == host.uuids[1]
    host.assert_clean()


def test_a_reading_that_cannot_be_had_is_null(make_host):
    host = make_host('[[gpu]]\n[[fault]]\ncall = "nvmlDeviceGetUtilization"\nerror = 3')
    (device,) = host.devices()
    assert (device["state"], device["utilization_ratio"]) == ("free", None)


def test_several_gpus_get_nvlink_and_one_gets_the_card_that_breaks_no_pair(make_host):
    pairs = "".join(f"[[gpu]]\ncount = 2\nnvlink = {number}\n" for number in (1, 2))
    host = make_host(pairs)
    host.hold("holder", "--devices", 2)
    assert granted(host) == "3"
    host.hold("other", "--devices", 0)
    host.finish("holder")
    assert host.admit("run", "-n", "3", *SHOW).out == "1,2,3\n"
    assert granted(host, "-n", 2) == "2,3"
    assert granted(host, "-n", 2, "--order", "first") == "1,2"


def test_a_caller_that_asks_again_is_never_refused_on_old_readings(make_host):
    host = make_host("[[gpu]]")
    with Machine(host.settings(), keep_helper=True) as machine:
        machine.probe.read()
        host.set_machine(MIG)
        with Waiter(
            machine, parse_request(mig="1g.10gb", max_wait=0), RequestContext({})
        ) as waiter:
            holder = waiter.wait()
        holder.release("released")
    assert holder.claim.devices == (host.uuids[2],)
