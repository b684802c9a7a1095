"""The judge's edges: what it must excuse, and what it must not."""

from dataclasses import replace

import pytest

from faults.history import Ask, Fault, History, Kill, Refusal, Unfit
from faults.judge import breaches
from support.ledger import Run

pytestmark = pytest.mark.soak  # it tests the tests' own tools


def story(*runs, **rest):
    """Each run is (tag, start, end), on one card. It asked at 0, for a share if its tag says so."""
    asks = {tag: Ask(tag, tag, "lab", "run", 0, share="share" in tag) for tag, _, _ in runs}
    started = [Run(1, tag, ["GPU-0"], 0, "", start, end) for tag, start, end in runs if start]
    return History(asks, started, **rest)


def refused(had_queued=False, site="lab", end=2):
    refusal = Refusal("a", 1, "No space left on device", had_queued)
    fault = Fault("full", site, -2, end, refuses="No space")
    return story(("a", None, None), refusals={"a": refusal}, faults=[fault])


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        (story(("a", 1, 2), ("b", 2, 3)), []),
        (story(("a", 1, 9), ("b", 2, 3), ("c", 4, 5)), ["overlap", "overlap"]),
        (story(("share a", 1, 9), ("share b", 2, 9)), []),
        (story(("share a", 1, 9), ("share b", 2, 9), ("share c", 3, 9)), ["overlap"]),
        (story(("share a", 1, 9), ("b", 2, 9)), ["overlap"]),
        (story(("a", 1, None)), ["lost job"]),
        (story(("a", 1, None), kills={"a": Kill(2, with_job=False)}), ["lost job"]),
        (story(("a", 1, None), ("b", 3, 4), kills={"a": Kill(2, with_job=True)}), []),
        (story(("a", 1, None), ("b", 2, 4), kills={"a": Kill(3, with_job=True)}), ["overlap"]),
        (story(("a", 1, 2), ("a", 3, 4)), ["ran twice"]),
        (story(("a", None, None)), ["never served"]),
        (story(("a", None, None), kills={"a": Kill(2, with_job=False)}), []),
        (story(("a", 1, 2), unfit=[Unfit(["GPU-0"], "lost", -1, 3)]), ["unfit device"]),
        (story(("a", 1, 2), unfit=[Unfit(["GPU-0"], "lost", 0.5, 3)]), []),
        (story(("a", 1, 2), printed_ids={"a": "id"}), []),
        (story(("a", 1, None), printed_ids={"a": "id"}), ["lost job"]),
        (story(("a", None, None), printed_ids={"a": "id"}), ["forgotten"]),
        (replace(refused(), printed_ids={"a": "id"}), ["forgotten"]),
        (refused(), []),
        (refused(had_queued=True), ["dropped from the queue"]),
        (refused(site="solo"), ["refused with no cause"]),
        (refused(end=-1), ["refused with no cause"]),
    ],
)
def test_verdicts(history, verdict):
    assert [breach.partition(":")[0] for breach in breaches(history)] == verdict
