"""Submitted jobs in Redis: which host takes each, how it stands, and whose runners are alive.

The hosts' disks are the truth, and Redis is what they have reported.
"""

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from admit.model.job import FORMAT, Listing, Summary, progress_of
from admit.model.runner_notice import RunnerNotice
from admit.store.connection import Connection
from admit.util import records

_PAGE, _NEWS_PAGE = 200, 5000
_FORGET_RUNNER_SECONDS = 30 * 86400
_text = functools.partial(records.to_text, format=FORMAT)


class News(NamedTuple):
    """What a runner learns at a beat."""

    time: str
    """To be given to the next beat."""
    unbroken: bool
    """False if Redis may have lost something since the last, or there was none."""
    changed: list[str]
    asked_about: list[str]


class Changed(NamedTuple):
    """Which of a user's jobs have changed since some time. Times are Redis's, in ms."""

    epoch: str
    now: int
    total: int
    """How many jobs the user has."""
    oldest: float
    """The earliest time at which any of those last changed."""
    times: dict[str, float]
    """By id."""


class JobStore:
    """One user's jobs. It keeps no state, so any thread may use it."""

    def __init__(self, connection: Connection, user: str) -> None:
        self._redis, self._keys, self._user = connection, connection.keys, user
        self._news = self._keys.job_news(user)

    def epoch(self) -> str:
        """A word that is the same for all who use this Redis, until it restarts."""
        return str(self._redis.run("job_read", [])[0])

    def offer(self, summaries: Iterable[Summary]) -> None:
        """List jobs before any host has them."""
        terms = {summary.id: _terms(summary) for summary in summaries}
        for ids in _pages(list(terms)):
            keys, stamps = [self._news, *map(self._keys.job, ids)], [""] * len(ids)
            for _ in range(2):
                stamped = ((*terms[i], stamp) for i, stamp in zip(ids, stamps, strict=True))
                stamps = self._redis.run("job_offer", keys, *itertools.chain(*stamped))

    def report(self, host: str, summaries: Mapping[str, Summary | None]) -> dict[str, Listing]:
        """Say how jobs stand on a host's disk, and return them as now listed.

        None only takes a question away. No attempt may begin on that host during the call, since
        word on an unfinished job is sent a second time, with the stamp that the first reply gave.
        """
        found: dict[str, Listing] = {}
        for ids in _pages(list(summaries)):
            reply = self._report(host, summaries, dict.fromkeys(ids, ""))
            found |= (listings := _listings(ids, reply))
            stamps = {
                job_id: f"{reply[0]} {fields.get('listed_at')}"
                for job_id, fields in _fields(ids, reply)
                if summaries[job_id] and job_id in listings and host in listings[job_id].unheard
            }
            if stamps:
                found |= _listings(list(stamps), self._report(host, summaries, stamps))
        return found

    def read(self, wanted: Iterable[str]) -> dict[str, Listing]:
        """Those of these jobs that are listed, whoever's they are."""
        found: dict[str, Listing] = {}
        for ids in _pages(list(wanted)):
            found |= _listings(ids, self._redis.run("job_read", list(map(self._keys.job, ids))))
        return found

    def ids(self) -> list[str]:
        return list(self._redis.call("ZRANGE", self._news, 0, -1))

    def changed_since(self, milliseconds: float) -> Changed:
        """A job that changes between two pages moves to the last, so none is missed."""
        times, epochs, most = dict[str, float](), list[str](), _NEWS_PAGE
        while True:
            reply = self._redis.run("job_news", [self._news], milliseconds, most)
            epoch, now, total, oldest, text = reply
            flat = json.loads(text) or []
            times.update(zip(flat[::2], map(float, flat[1::2]), strict=True))
            epochs.append(epoch)
            if len(flat) < 2 * most:
                return Changed(epochs[0], int(now), total, float(oldest), times)
            most *= 2 if float(flat[-1]) == milliseconds else 1  # a whole page of one millisecond
            milliseconds = float(flat[-1])

    def take(self, job_id: str, host: str, early: bool = False) -> Listing | None:
        """Try to make a job this host's, and return it as now listed.

        With `early` its other hosts are told, since no news of its start is about to follow.
        """
        keys = [self._keys.job(job_id), *[self._news] * early]
        return _listings([job_id], self._redis.run("job_take", keys, host, job_id)).get(job_id)

    def give_back(self, listing: Listing, host: str) -> Listing | None:
        """Undo the take that a listing shows, and return the job as now listed."""
        job_id = listing.summary.id
        keys = [self._keys.job(job_id), self._news]
        reply = self._redis.run("job_give_back", keys, host, job_id, listing.take)
        return _listings([job_id], reply).get(job_id)

    def keep_only_its_hosts(self, summary: Summary) -> bool:
        """Strike off any other host that the job was offered to. False if it is too late."""
        keys = [self._keys.job(summary.id), self._news]
        return bool(self._redis.run("job_strike", keys, *_terms(summary)))

    def cancel(self, summary: Summary, by: str, forced: bool) -> bool:
        """Ask for a job to end. Returns whether it counts as cancelled already."""
        keys = [self._keys.job(summary.id), self._keys.job_news(summary.user)]
        terms = _terms(replace(summary, attempt=None))
        return bool(self._redis.run("job_cancel", keys, *terms, by, int(forced)))

    def ask(self, hosts_by_job: Mapping[str, Iterable[str]]) -> None:
        """Ask these hosts to report on these jobs."""
        questions = defaultdict(list)
        for job_id, hosts in hosts_by_job.items():
            for host in hosts:
                questions[host].append(job_id)
        for host, wanted in questions.items():
            for ids in _pages(wanted):
                self._redis.run("job_ask", [self._keys.job_questions(self._user, host)], *ids)

    def questions(self, host: str) -> list[str]:
        return list(self._redis.call("ZRANGE", self._keys.job_questions(self._user, host), 0, -1))

    def beat(self, notice: RunnerNotice, last_time: str) -> News:
        keys = [self._keys.runners, self._news, self._keys.job_questions(self._user, notice.host)]
        terms = notice.id, _text(notice), last_time
        time, unbroken, changed, asked_about = self._redis.run("runner_beat", keys, *terms)
        return News(time, bool(unbroken), changed, asked_about)

    def leave(self, runner_id: str) -> None:
        self._redis.call("HDEL", self._keys.runners, runner_id)

    def _report(
        self, host: str, summaries: Mapping[str, Summary | None], stamps: Mapping[str, str]
    ) -> Any:
        keys = [self._news, self._keys.job_questions(self._user, host)]
        terms: list[str | int] = []
        for job_id, stamp in stamps.items():
            summary = summaries[job_id]
            keys.append(self._keys.job(job_id))
            terms += _terms(summary) if summary else (job_id, "", "")
            attempt = summary.attempt if summary else None
            is_open = not attempt or attempt.is_open
            stands = "over" if attempt and attempt.is_last else "open" if is_open else "held"
            terms += progress_of(attempt), stands, stamp
        return self._redis.run("job_report", keys, host, *terms)


def read_runners(connection: Connection, ids: Sequence[str] | None = None) -> list[RunnerNotice]:
    """The runners that have work left, all or those of `ids`, the latest first.

    It forgets the long silent.
    """
    if ids is None:
        entries = connection.call("HGETALL", connection.keys.runners)
    else:
        texts = connection.call("HMGET", connection.keys.runners, *ids) if ids else ()
        entries = {runner_id: text for runner_id, text in zip(ids, texts, strict=True) if text}
    found, now = [], connection.now() if entries else 0
    for runner_id, entry in entries.items():
        milliseconds, _, rest = entry.partition(" ")
        notice = records.from_text(RunnerNotice, rest.partition(" ")[2])
        if notice and milliseconds.isdecimal():
            silence = max(now - float(milliseconds) / 1000, 0)
            if silence < _FORGET_RUNNER_SECONDS:
                found.append(replace(notice, silent_seconds=silence))
            else:
                connection.call("HDEL", connection.keys.runners, runner_id)
    return sorted(found, key=lambda notice: notice.silent_seconds)


def _fields(ids: Sequence[str], reply: list[Any]) -> Iterator[tuple[str, dict[str, str]]]:
    for job_id, flat in zip(ids, reply[1:], strict=True):
        yield job_id, dict(zip(flat[::2], flat[1::2], strict=True))


def _listings(ids: Sequence[str], reply: list[Any]) -> dict[str, Listing]:
    epoch, found = reply[0], {}
    for job_id, fields in _fields(ids, reply):
        summary = records.from_text(Summary, fields.get("summary"))
        if not summary or summary.id != job_id:
            continue
        attempt = summary.attempt
        is_sure = fields.get("sure") == epoch or bool(attempt and attempt.is_last)
        awaited = () if is_sure else summary.keepers
        found[job_id] = Listing(
            summary,
            is_sure,
            unheard=tuple(host for host in awaited if fields.get(f"heard:{host}") != epoch),
            taken_by=fields.get("taker"),
            cancelled_by=fields.get("cancelled_by"),
            is_written_off="written_off" in fields,
            take=fields.get("take", ""),
        )
    return found


def _terms(summary: Summary) -> tuple[str, str, str]:
    if summary.attempt:  # only its own host has a use for that
        summary = replace(summary, attempt=replace(summary.attempt, supervisor=None))
    return summary.id, _text(summary), json.dumps(summary.keepers, ensure_ascii=False)


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE))
