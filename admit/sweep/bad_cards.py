"""Telling a bad card from a bad command, by whether the same trials succeed elsewhere.

A card on which everything fails at once is always free first, and so draws all the work. It goes
through these stages, and back to the first with any trial that succeeds on it or lasts:

1. **Failing.** The sweep prefers other cards, and for a moment keeps a retry off this one.
2. **Suspect**, once enough trials in a row have failed on it while another card is doing well.
   Those trials are handed back, and it gets no more. If they all fail elsewhere too, it is cleared.
3. **Bad**, once one of them has done well elsewhere. It is named, and tried again now and then,
   since the cause may have been a passing one. A trial that then fails on it is handed back.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from admit.admission.request_context import Avoidance
from admit.model.sweep import DONE, EXCUSED, FAILED, PENDING, RUNNING, TrialAttempt
from admit.model.timings import AT_ONCE_SECONDS
from admit.util.text import Say

_FEWEST_FAILURES = 3
_RETRY_PATIENCE = 15.0
_FIRST_REST = 600.0


class _Run(NamedTuple):
    trial: int
    uuids: tuple[str, ...]
    began: float


@dataclass
class _Failing:
    """A card on which the latest trials have all failed at once."""

    trials: dict[int, int] = field(default_factory=dict)
    """Those that may be its victims, each with its count of failures before then."""
    handed_back: set[int] = field(default_factory=set)
    is_suspect: bool = False
    has_alibi: bool = False
    """Whether one of those trials has done well elsewhere."""
    rests: int = 0
    """How often it has been found bad."""
    rests_until: float = -math.inf


class BadCards:
    """What one machine's share of a sweep has seen of its cards. It does no I/O, and has no lock.

    `limit` is `--broken-after`. Times are by a monotonic clock.
    """

    def __init__(self, limit: int, say: Say) -> None:
        self._limit, self._say = limit, say
        self._labels: dict[str, str] = {}
        self._running: dict[str, _Run] = {}
        self._failing: dict[str, _Failing] = {}
        self._proven: set[str] = set()
        self._bad_trials: set[int] = set()
        """Those that have failed on a card that does well with others."""
        self._last_failures: dict[int, TrialAttempt] = {}
        self._handed_back: dict[int, int] = {}
        """By trial, the number of the attempt."""
        self._retries: dict[int, tuple[tuple[str, ...], float]] = {}
        """For each trial that awaits its retry, the cards to keep it off, and until when."""
        self._seen_running: dict[tuple[int, int], float] = {}

    @property
    def bad(self) -> list[str]:
        """The labels of the cards that the sweep does without."""
        return [self._labels[uuid] for uuid, card in self._failing.items() if card.rests]

    @property
    def has_hope(self) -> bool:
        """Whether some card is doing well, so that failures are not the whole machine's."""
        in_use = {uuid for run in self._running.values() for uuid in run.uuids}
        return bool((in_use | self._proven) - self._failing.keys())

    def avoidance(self, now: float) -> Avoidance:
        cards = self._failing.items()
        shuns = [uuid for uuid, card in cards if card.is_suspect or now < card.rests_until]
        shuns += (u for uuids, until in self._retries.values() if now < until for u in uuids)
        return Avoidance(tuple(self._failing), tuple(dict.fromkeys(shuns)))

    def note_start(self, attempt: TrialAttempt, labels: Mapping[str, str], now: float) -> None:
        """`labels` has the attempt's devices, by UUID."""
        self._labels |= labels
        self._running[attempt.token] = _Run(attempt.trial, tuple(labels), now)
        self._retries.pop(attempt.trial, None)
        self._last_failures.pop(attempt.trial, None)

    def judge(self, result: TrialAttempt, work_is_left: bool, now: float) -> list[TrialAttempt]:
        """Take in how an attempt ended. Returns the failures to hand back, perhaps this one too."""
        if not (run := self._running.pop(result.token, None)):
            return []
        if result.state == DONE or now - run.began >= AT_ONCE_SECONDS:
            self._note_doing_well(run)
        elif result.ending == "failed" and run.uuids:
            self._note_failure(result, run.uuids, now)
        handed_back = []
        for uuid, card in self._failing.items() if self._limit else ():
            has_relapsed = card.rests and uuid in run.uuids and result.ending == "failed"
            if has_relapsed:
                card.handed_back.discard(run.trial)
            if has_relapsed or (
                card.has_alibi and not card.rests and (card.is_suspect or self._has_enough(card))
            ):
                self._rest(uuid, card, now)
            elif not card.rests and not card.is_suspect and self._is_suspicious(card, work_is_left):
                card.is_suspect = True
            else:
                continue
            handed_back += self._hand_back(card)
        return handed_back

    def review(self, now: float, progress_of: Callable[[int], tuple[str, int]]) -> None:
        """Take in the trials that have lasted, and what any machine has made of a suspect's.

        `progress_of` gives a trial's state, and the number of its latest attempt.
        """
        for run in self._running.values():
            if now - run.began >= AT_ONCE_SECONDS:
                self._note_doing_well(run)
        self._retries = {trial: one for trial, one in self._retries.items() if now < one[1]}
        for uuid, card in self._failing.items():
            for trial in list(card.trials) if card.is_suspect else ():
                state, number = progress_of(trial)
                if state == RUNNING:
                    seconds = now - self._seen_running.setdefault((trial, number), now)
                    card.has_alibi |= seconds >= AT_ONCE_SECONDS
                card.has_alibi |= state == DONE
                is_later = number > self._handed_back.get(trial, 0)
                if state == FAILED and is_later and trial not in self._last_failures:  # elsewhere
                    del card.trials[trial]
            if card.is_suspect and card.has_alibi:
                self._rest(uuid, card, now)
            card.is_suspect &= bool(card.trials)

    def _note_doing_well(self, run: _Run) -> None:
        self._proven.update(run.uuids)
        for uuid in self._failing.keys() & run.uuids:
            if (card := self._failing.pop(uuid)).rests:
                self._say(f"GPU {self._labels[uuid]} works again")
                continue
            for trial in card.trials.keys() - {run.trial}:  # those have failed on a good card
                self._blame(trial)
        for card in self._failing.values():
            card.has_alibi |= run.trial in card.trials

    def _note_failure(self, result: TrialAttempt, uuids: tuple[str, ...], now: float) -> None:
        trial = result.trial
        others = [c for u, c in self._failing.items() if trial in c.trials and u not in uuids]
        if (others or trial in self._handed_back) and set(uuids) <= self._doing_well:
            self._blame(trial)
        for uuid in uuids:
            card = self._failing[uuid] = self._failing.pop(uuid, _Failing())  # now the latest
            if trial not in self._bad_trials:
                card.trials.setdefault(trial, result.failures - 1)
        if trial not in self._bad_trials:
            self._last_failures[trial] = result
            if result.state == PENDING and not others:
                self._retries[trial] = uuids, now + _RETRY_PATIENCE

    def _blame(self, trial: int) -> None:
        self._bad_trials.add(trial)
        self._last_failures.pop(trial, None)
        for card in self._failing.values():
            card.trials.pop(trial, None)

    @property
    def _doing_well(self) -> set[str]:
        return self._proven - self._failing.keys()

    def _has_enough(self, card: _Failing) -> bool:
        return len(card.trials) >= min(_FEWEST_FAILURES, self._limit)

    def _is_suspicious(self, card: _Failing, work_is_left: bool) -> bool:
        """While work is left, the card's next trials may clear it at no cost."""
        if len(card.trials) >= self._limit and self.has_hope:
            return True
        return not work_is_left and self._has_enough(card) and bool(self._doing_well)

    def _rest(self, uuid: str, card: _Failing, now: float) -> None:
        if not card.rests:
            self._say(
                f"GPU {self._labels[uuid]} seems to be a bad card: trials that failed on it at "
                "once do well on others, so the sweep goes on without it"
            )
        card.is_suspect, card.rests_until = False, now + _FIRST_REST * 2**card.rests
        card.rests += 1

    def _hand_back(self, card: _Failing) -> list[TrialAttempt]:
        """The failures of those of a card's trials that have not been started again."""
        found = []
        for trial, failures_before in card.trials.items():
            if trial not in card.handed_back and (last := self._last_failures.pop(trial, None)):
                card.handed_back.add(trial)
                self._handed_back[trial] = last.number
                found.append(replace(last, state=PENDING, ending=EXCUSED, failures=failures_before))
        return found
