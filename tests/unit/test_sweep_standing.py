"""When a sweep is over for the work that waits for it, and how it has ended."""

import pytest

from admit.batch.records import sweep_standing
from admit.batch.records.sweep_standing import Sighting, as_attempt, as_shown, sweep_in, wait_id
from admit.model.sweep import count_states
from admit.sweep.status import SweepHost, assemble

HEARD, LEFT, SILENT = (True, 0.5), (False, None), (False, 60.0)


def sweep(*hosts, running=0, done=0, failed=0, cancelled=False):
    listed = [SweepHost(f"node{n}", count_states(0), *how) for n, how in enumerate(hosts)]
    return assemble("me", "s", "", count_states(4, running, done, failed), listed, [], cancelled)


@pytest.mark.parametrize(
    ("status", "may_go_on", "state", "exit_status"),
    [
        (sweep(HEARD, SILENT, done=4), True, "done", None),
        (sweep(LEFT, done=4, cancelled=True), False, "done", None),
        (sweep(LEFT, done=3, failed=1), True, "failed", 1),
        (sweep(HEARD, LEFT, failed=3, running=1), False, "running", None),
        (sweep(LEFT, done=3), True, "running", None),
        (sweep(LEFT, done=3), False, "failed", None),
        (sweep(SILENT, done=3, running=1), True, "running", None),
        (sweep(SILENT, done=3, running=1), False, "lost", None),
        (sweep(HEARD, running=1, cancelled=True), False, "running", None),
        (sweep(LEFT, done=3, cancelled=True), True, "cancelled", None),
        (None, True, "running", None),
        (None, False, "lost", None),
    ],
)
def test_a_sweep_succeeds_only_with_every_trial_done(status, may_go_on, state, exit_status):
    attempt = as_attempt(status, may_go_on, "here", 1.0)
    assert (attempt.state, attempt.exit_status) == (state, exit_status)


def test_silence_counts_only_while_it_is_watched():
    seen, patience = Sighting(), int(sweep_standing.PATIENCE_SECONDS)
    assert [seen.note_silence(now) for now in range(patience + 1)] == [False] * patience + [True]
    assert not seen.note_silence(10 * patience), "nobody looked meanwhile"
    assert not any(seen.note_silence(10 * patience + now) for now in range(patience))
    seen.forget_silence()
    assert not seen.note_silence(11 * patience)


def test_each_wait_has_an_id_of_its_own_that_names_the_sweep():
    first, second = wait_id("lr 2"), wait_id("lr 2")
    assert first != second
    assert (sweep_in(first), as_shown(first)) == ("lr 2", "sweep/lr 2")
    assert (sweep_in("a" * 12), as_shown("a" * 12)) == (None, "a" * 12)
