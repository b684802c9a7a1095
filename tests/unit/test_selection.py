"""Which devices suit a request, which are busy, and which set is best."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit import Impossible
from admit.model.device import Process
from admit.model.request import parse_request
from admit.planner import placement
from admit.planner.selection import eligible
from admit.planner.usage import outside_use
from admit.util.units import GIB, MIB
from support.plain import gpu, instance, waiter

POOL = [
    gpu(0),
    gpu(1, name="NVIDIA A10", memory_total=23028 * MIB),
    gpu(2, name="NVIDIA GeForce RTX 4090", memory_total=24564 * MIB, exclusive_process=True),
    instance(3, 0, "3g.40gb"),
    instance(3, 1),
]


def suited(allowed=POOL, **options):
    return ",".join(device.label for device in eligible(parse_request(**options), allowed, "node"))


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, "0,1,2"),
        ({"devices": "2,0"}, "2,0"),
        ({"exclude": "0,7"}, "1,2"),
        ({"model": "a10"}, "1"),
        ({"model": "A100"}, "0"),
        ({"model": "rtx4090"}, "2"),
        ({"min_mem": "24G"}, "0,1,2"),
        ({"min_mem": "25G"}, "0"),
        ({"share": "20G"}, "0,1"),
        ({"mig": "any"}, "3:0,3:1"),
        ({"mig": "1G.10GB"}, "3:1"),
        ({"devices": "3"}, "3:0,3:1"),
    ],
)
def test_what_suits_a_request(options, labels):
    assert suited(**options) == labels


MODELS = ["A100-SXM4-80GB", "A100-PCIE-40GB", "H100 NVL", "L40", "L40S", "GH200 480GB", "H200"]
SIZES = [80, 40, 94, 48, 48, 96, 141]


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        ("A100-80GB", "0"),
        ("a100 40g", "1"),
        ("A100,H100", "0,1,2"),
        ("h100 , B200", "2"),
        ("L40", "3"),
        ("L40S", "4"),
        ("H200", "6"),
        ("GH200", "5"),
    ],
)
def test_models_as_people_write_them(model, labels):
    allowed = [
        gpu(index, name=f"NVIDIA {name}", memory_total=SIZES[index] * GIB)
        for index, name in enumerate(MODELS)
    ]
    assert suited(allowed, model=model) == labels


def test_a_variant_serves_where_the_exact_model_is_missing():
    assert suited([gpu(0, name="NVIDIA L40S")], model="L40") == "0"


def test_a_display_card_serves_only_when_named():
    allowed = [gpu(0), gpu(1, name="NVIDIA DGX Display", memory_total=3911 * MIB)]
    assert (suited(allowed), suited(allowed, devices=1)) == ("0", "1")


@pytest.mark.parametrize(("utilization", "busy"), [(0.03, False), (0.99, True)])
def test_a_renderer_at_full_load_is_no_idle_desktop(utilization, busy):
    renderer = Process(9, memory=400 * MIB, lists="G")
    device = gpu(0, processes=(renderer,), memory_used=400 * MIB, utilization=utilization)
    assert bool(outside_use(device, parse_request())) == busy


def test_a_set_keeps_to_the_largest_model_of_which_enough_are_free():
    small = [gpu(index, name="NVIDIA A10", memory_total=24 * GIB) for index in range(3)]
    free = [*small, gpu(3), gpu(4)]
    for count, indices in ((2, {3, 4}), (3, {0, 1, 2})):
        assert {d.index for d in placement.choose(waiter(free, n=count), free, count)} == indices


def test_instances_are_used_unasked_only_where_there_is_no_whole_gpu():
    assert suited(POOL[3:]) == "3:0,3:1"


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"n": 4}, "has only 3 devices"),
        ({"devices": "9"}, "no device 9; it has 0,1,2,3:0,3:1"),
        ({"devices": "GPU-000"}, "several UUIDs"),
        ({"exclude": "0-3"}, "leaves no device"),
        ({"model": "H100"}, "1 x NVIDIA A10 "),
        ({"min_mem": "81G"}, "no device has 81G"),
        ({"share": "10G", "devices": 2}, "exclusive-process"),
        ({"share": "90G"}, "no device has room for a share of 90G; "),
        ({"mig": "any", "n": 2}, "only one MIG instance"),
        ({"mig": "7g.80gb"}, "no 7g.80gb MIG instance"),
        ({"mig": "any", "max_util": "5%"}, "--max-util"),
    ],
)
def test_what_can_never_be_met_says_why(options, why):
    with pytest.raises(Impossible, match=why):
        suited(**options)


def using(mib, *processes, **changes):
    listed = (Process(pid, size and size * MIB, lists) for pid, size, lists in processes)
    return gpu(0, memory_used=mib * MIB, processes=tuple(listed), **changes)


@pytest.mark.parametrize(
    ("device", "options", "busy"),
    [
        (using(500), {}, False),
        (using(501), {}, True),
        (using(10, (1, 10, "C")), {}, True),
        (using(10, (1, None, "M")), {}, True),
        (using(1500, (1, 1400, "G")), {}, False),
        (using(3000, (1, 3000, "G")), {}, True),
        (using(100, (1, 100, "CG")), {}, False),
        (using(300, (1, 300, "CG")), {}, True),
        (using(900, memory_reserved=None), {}, False),
        (using(3000, (1, 3000, "C")), {"max_used": "5%"}, False),
        (using(5000, (1, 5000, "C")), {"max_used": "5%"}, True),
        (using(10, (1, 10, "C"), exclusive_process=True), {"max_used": "5%"}, True),
        (using(0, utilization=0.9), {}, False),
        (using(0, utilization=0.9), {"max_util": "10%"}, True),
        (using(0, utilization=None), {"max_util": "10%"}, True),
    ],
)
def test_what_counts_as_outside_use(device, options, busy):
    assert bool(outside_use(device, parse_request(**options))) == busy


def test_a_process_is_no_outsider_to_itself():
    assert not outside_use(using(2000, (1, 2000, "C")), parse_request(), own_pids={1})


def linked(count, group):
    """NVLink within each group of neighbours."""
    links = [
        tuple(
            0 if one == other else 101 if one // group == other // group else 1
            for other in range(count)
        )
        for one in range(count)
    ]
    return [gpu(index, links=links[index]) for index in range(count)]


def indices(devices):
    return [device.index for device in devices]


def test_a_pair_gets_nvlink_and_a_single_job_breaks_no_pair():
    free = [device for device in linked(6, 2) if device.index != 2]
    assert indices(placement.best_connected(free[1:], 2)) == [4, 5]
    assert indices(placement.best_connected(free, 1)) == [3]


@given(st.sets(st.integers(0, 15), min_size=1), st.integers(1, 8), st.sampled_from([2, 4, 8]))
def test_on_16_gpus_a_set_within_one_island_is_always_found(free, count, group):
    allowed = [device for device in linked(16, group) if device.index in free]
    count = min(count, len(allowed))
    islands = [
        len(list(members)) for _, members in itertools.groupby(allowed, lambda d: d.index // group)
    ]
    chosen = placement.best_connected(allowed, count)
    assert len(set(chosen)) == count
    if max(islands) >= count:
        (island,) = {device.index // group for device in chosen}
        smallest_that_fits = min(size for size in islands if size >= count)
        assert sum(device.index // group == island for device in allowed) == smallest_that_fits


def test_the_other_orders():
    free = [gpu(0, memory_total=16 * GIB), gpu(1, memory_used=GIB), gpu(2)]

    def first_choice(order):
        return placement.choose(waiter(free, order=order), free, 1)[0].index

    assert (first_choice("first"), first_choice("memory")) == (0, 2)
    assert {first_choice("random") for _ in range(60)} == {0, 1, 2}
