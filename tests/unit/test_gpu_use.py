"""What readings of a lease's devices add up to."""

import pytest

from admit.admission.gpu_use import GpuUse
from admit.model.claim import Claim, Processes
from admit.model.device import Device, Process
from admit.util.units import GIB

WHOLE = Claim("me", devices=("a",), processes=Processes(pid=1))
SHARE = WHOLE.changed(share_bytes=(8 * GIB,))
NEIGHBOUR = SHARE.changed(id="other", pid=2)
MINE, THEIRS = Process(1, 2 * GIB, claim="me"), Process(2, 7 * GIB, claim="other")


def card(*processes, uuid="a", used=None, **more):
    used = sum(process.memory or 0 for process in processes) if used is None else used
    return Device(uuid, 0, memory_used=used, memory_reserved=1, processes=processes, **more)


def samples(start, end, ratio):
    return [(moment, ratio) for moment in range(start + 1, end + 1)]


@pytest.mark.parametrize(
    ("claim", "device", "neighbours", "gib", "load"),
    [
        (WHOLE, card(MINE, MINE), [], 4, 0.5),
        (WHOLE, card(MINE, Process(9, GIB, "G")), [], 2, 0.5),
        (WHOLE, card(MINE, Process(9, GIB)), [], 2, None),
        (WHOLE, card(Process(9, 3 * GIB, is_untraceable=True)), [], 3, 0.5),
        (WHOLE, card(Process(1, claim="me"), used=5 * GIB), [], 5, 0.5),
        (WHOLE, card(Process(1, claim="me"), used=5 * GIB, untraced_memory=True), [], None, 0.5),
        (WHOLE, card(used=5 * GIB), [], 5, 0.5),
        (WHOLE, card(), [], None, 0.5),
        (SHARE, card(MINE), [], 2, 0.5),
        (SHARE, card(MINE, THEIRS), [NEIGHBOUR], 2, None),
        (SHARE, card(MINE), [NEIGHBOUR.changed(pid=1)], None, None),
        (SHARE, card(Process(9, 3 * GIB, is_untraceable=True)), [], None, None),
    ],
)
def test_a_lease_is_charged_only_what_is_known_to_be_its_own(claim, device, neighbours, gib, load):
    use = GpuUse(claim, 0)
    use.add(device, samples(0, 10, 0.5), neighbours, 10)
    assert (use.peak_bytes(10), use.utilization(10)) == (gib and gib * GIB, load)


def test_a_card_that_was_never_used_reads_nought():
    use = GpuUse(WHOLE, 0)
    use.add(card(), samples(0, 10, 0), [], 10)
    assert (use.peak_bytes(10), use.utilization(10)) == (0, 0)


def test_the_mean_is_by_time_with_no_sample_from_before_the_job_or_twice():
    use = GpuUse(WHOLE, 0)
    use.add(card(MINE, MINE), samples(-10, 0, 1) + samples(0, 10, 0), [], 10)
    use.add(card(MINE), samples(5, 10, 0), [], 11)
    use.add(card(MINE), samples(80, 100, 0.5), [], 100)
    assert (use.peak_bytes(100), use.utilization(100)) == (4 * GIB, 0.45)


def test_several_cards_give_the_fullest_and_the_mean():
    use = GpuUse(WHOLE.changed(devices=("a", "b")), 0)
    use.add(card(MINE), samples(0, 10, 1), [], 10)
    use.add(card(MINE, MINE, uuid="b"), samples(0, 10, 0), [], 10)
    assert (use.peak_bytes(10), use.utilization(10)) == (4 * GIB, 0.5)


def test_nothing_is_known_of_a_job_that_went_mostly_unseen():
    use = GpuUse(WHOLE, 0)
    use.add(card(MINE), samples(0, 10, 1), [], 10)
    assert (use.peak_bytes(100), use.utilization(100)) == (None, None)
