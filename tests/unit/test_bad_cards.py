"""How a sweep tells a bad card from a bad command."""

from dataclasses import replace

from admit.model.sweep import TrialAttempt
from admit.sweep.bad_cards import BadCards


class Sweep:
    """Runs trials on the cards `a` and `b`, in no time."""

    def __init__(self, limit=4):
        self.said, self.now, self.latest = [], 0.0, {}
        self.cards = BadCards(limit, self.said.append)

    def start(self, trial, card):
        number = self.latest[trial].number + 1 if trial in self.latest else 1
        self.latest[trial] = TrialAttempt(trial, number, f"{trial:06}{number:06}", "running", "", 0)
        self.cards.note_start(self.latest[trial], {card: card}, self.now)

    def end(self, trial, state, work_is_left=True):
        """Returns the trials that are handed back."""
        ending = "finished" if state == "done" else "failed"
        failures = int(state != "done")
        result = replace(self.latest[trial], state=state, ending=ending, failures=failures)
        handed_back = self.cards.judge(result, work_is_left, self.now)
        assert all((one.state, one.failures) == ("pending", 0) for one in handed_back)
        self.latest |= {one.trial: one for one in (result, *handed_back)}
        self.review()
        return [one.trial for one in handed_back]

    def run(self, trials, card, state, **more):
        return [back for t in trials for back in self.start(t, card) or self.end(t, state, **more)]

    def review(self):
        self.cards.review(self.now, lambda t: (self.latest[t].state, self.latest[t].number))

    @property
    def shuns(self):
        return self.cards.avoidance(self.now).shuns


def with_a_suspect():
    sweep = Sweep()
    sweep.start(0, "b")
    assert sweep.run([1, 2, 3], "a", "failed") == []
    assert sweep.run([4], "a", "failed") == [1, 2, 3, 4]
    assert (sweep.shuns, sweep.said) == (("a",), [])
    sweep.end(0, "done")
    return sweep


def test_a_card_is_named_once_its_trials_succeed_elsewhere_and_is_tried_again_later():
    sweep = with_a_suspect()
    sweep.run([1], "b", "done")
    assert (sweep.cards.bad, sweep.shuns) == (["a"], ("a",))
    assert "GPU a seems to be a bad card" in sweep.said[0]
    sweep.now += 600
    assert sweep.shuns == ()
    assert sweep.run([5], "a", "failed") == [5]
    sweep.now += 600
    assert sweep.shuns == ("a",)
    sweep.now += 600
    sweep.run([6], "a", "done")
    assert (sweep.cards.bad, sweep.said[1:]) == ([], ["GPU a works again"])


def test_a_trial_that_lasts_elsewhere_is_proof_enough():
    sweep = with_a_suspect()
    sweep.start(1, "b")
    sweep.now += 30
    sweep.review()
    assert sweep.cards.bad == ["a"]


def test_so_is_one_that_another_machine_finishes():
    sweep = with_a_suspect()
    sweep.latest[2] = replace(sweep.latest[2], state="done")
    sweep.review()
    assert sweep.cards.bad == ["a"]


def test_trials_that_fail_elsewhere_too_clear_the_card_and_are_not_handed_back_again():
    sweep = with_a_suspect()
    assert sweep.run([1, 2, 3, 4], "b", "failed") + sweep.run([5], "b", "done") == []
    assert (sweep.shuns, sweep.said) == ((), [])


def test_with_no_card_doing_well_it_is_for_the_breaker():
    sweep = Sweep()
    assert sweep.run(range(3), "b", "failed") + sweep.run(range(3, 9), "a", "failed") == []
    assert (sweep.cards.has_hope, sweep.shuns) == (False, ())


def test_a_short_sweep_tries_its_failures_elsewhere_before_it_ends():
    for limit, handed_back in (10, [1, 2, 3]), (0, []):
        sweep = Sweep(limit)
        sweep.start(0, "b")
        assert sweep.run([1, 2, 3], "a", "failed", work_is_left=False) == []
        assert sweep.end(0, "done", work_is_left=False) == handed_back


def test_a_retry_keeps_off_its_card_for_a_moment():
    sweep = Sweep()
    sweep.run([0], "a", "pending")
    assert sweep.shuns == ("a",)
    sweep.now += 15
    assert (sweep.shuns, sweep.cards.avoidance(sweep.now).avoids) == ((), ("a",))


def test_a_failure_on_a_second_bad_card_proves_nothing():
    sweep = with_a_suspect()
    assert sweep.run([1, 2, 3, 4], "c", "failed") == [1, 2, 3, 4]
    sweep.run([1], "b", "done")
    assert sweep.cards.bad == ["a", "c"]
