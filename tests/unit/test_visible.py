import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.gpu.visible import cuda_variables, indices_are_ambiguous, visible_devices
from admit.model.device import Process
from support.plain import gpu, instance

GPUS = [gpu(index) for index in range(4)]
MIXED = [gpu(0), instance(1, 0), instance(1, 2)]


def labels(value, devices=GPUS):
    return ",".join(device.label for device in visible_devices(value, devices))


@pytest.mark.parametrize(
    ("value", "allowed"),
    [
        (None, "0,1,2,3"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("2, 0", "2,0"),
        ("1,9,2", "1"),
        ("0,2,-1,1", "0,2"),
        ("1,1", ""),
        ("1gpu2,3", "1,3"),
        ("GPU-0002,GPU-0001abcd", "2,1"),
        ("GPU-000", ""),
        ("GPU-0002,1", "2"),
        ("1,GPU-0002", "1"),
    ],
)
def test_an_inherited_list_is_read_as_cuda_reads_it(value, allowed):
    assert labels(value) == allowed


def test_mig_instances_are_named_by_uuid_by_place_or_by_their_gpu():
    assert labels(MIXED[2].uuid, MIXED) == "1:2"
    assert labels(f"MIG-{gpu(1).uuid}/3/0", MIXED) == "1:2"
    assert labels("1", MIXED) == "1:0,1:2"


@given(st.text("0123,-+ GPUMIG/abcd") | st.text())
def test_any_value_allows_each_device_at_most_once(value):
    allowed = visible_devices(value, MIXED)
    assert len(set(allowed)) == len(allowed)
    assert set(allowed) <= set(MIXED)


@given(st.lists(st.sampled_from(GPUS), unique=True), st.sampled_from(["auto", "index", "uuid"]))
def test_what_a_job_is_given_reads_back_as_its_devices(granted, form):
    value = cuda_variables(granted, GPUS, form, {})["CUDA_VISIBLE_DEVICES"]
    assert visible_devices(value, GPUS) == granted


def test_indices_come_with_their_order():
    variables = cuda_variables(GPUS[2:], GPUS, "auto", {})
    assert variables == {"CUDA_VISIBLE_DEVICES": "2,3", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize(
    ("other", "inherited"),
    [
        (gpu(1, fault="lost"), {}),
        (instance(1, 0), {}),
        (gpu(1, pci_bus_id="0000:00:00.0"), {}),
        (gpu(1, processes=(Process(7, lists="M"),)), {}),
        (gpu(1), {"CUDA_VISIBLE_DEVICES": gpu(0).uuid}),
    ],
)
def test_uuids_are_used_where_an_index_might_mean_another_card(other, inherited):
    variables = cuda_variables([gpu(0)], [gpu(0), other], "auto", inherited)
    assert variables == {"CUDA_VISIBLE_DEVICES": gpu(0).uuid}


def test_inherited_indices_are_ambiguous_only_on_mixed_cards():
    mixed, inherited = [gpu(0), gpu(1, name="Tesla T4")], {"CUDA_VISIBLE_DEVICES": "1"}
    assert indices_are_ambiguous(inherited, mixed)
    assert not indices_are_ambiguous(inherited, GPUS)
    assert not indices_are_ambiguous(inherited | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, mixed)
