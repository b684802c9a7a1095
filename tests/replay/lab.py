"""A lab in which every job is submitted with `--on any`, under the default policy.

Every decision is the planner's. This stands in for the runners, and gives each host only what they
would know: its own holders and waiters, standings that are up to a TTL old, and the bids of the
last second. Hosts race for a job, each as quickly as its runner would.
"""

import functools
import heapq
import itertools
import random
from collections import Counter, deque

from admit.model.claim import Claim, Wait
from admit.model.device import Device
from admit.model.job import MAX_HOSTS
from admit.model.policy import Policy
from admit.model.request import Request
from admit.model.standing import Standing
from admit.planner import hosts as among_hosts
from admit.planner import queue
from admit.planner.hosts import Running
from admit.planner.plan import plan
from replay.trace import GPUS

TTL, TICK, HAND_OVER, RUNNER_START, JITTER = 30.0, 1.0, 0.02, 0.4, 0.1
MOST_WAITS = 64
LOOK_AGAIN = 600.0
"""A real waiter looks every second, and so sees sooner that time has changed the order."""


class Line:
    """One user's like jobs on one host, and the claim of the first."""

    def __init__(self):
        self.jobs, self.claim, self.bid = deque(), None, None


class Host:
    def __init__(self, number):
        self.number, self.name = number, f"node{number}"
        self.devices = [Device(f"GPU-{number}-{index}", index) for index in range(GPUS)]
        self.uuids = tuple(device.uuid for device in self.devices)
        self.holders, self.lines, self.standings = {}, {}, {}
        self.free, self.kept, self.queued, self.jobs_of = GPUS, 0, 0, Counter()

    def waiting(self):
        """The lines that their runners have put in the queue."""
        lines = sorted(self.lines.values(), key=lambda line: line.claim.since)
        counts = {line.claim.user: itertools.count() for line in lines}
        return [line for line in lines if next(counts[line.claim.user]) < MOST_WAITS]


class Lab:
    """With `fair_share` off, the queues go by arrival, as under `half_life none`."""

    def __init__(self, hosts, seed=1, fair_share=True):
        self._hosts, self._draw = list(map(Host, range(hosts))), random.Random(seed)
        self._fair_share = fair_share
        self._events, self._order, self._due = [], itertools.count(), set()
        self._offers, self._claim_ids = {}, {}
        self._in_redis, self._as_heard = {}, {}
        self._now, self._schedule = 0.0, {}

    def run(self, jobs):
        """Returns `{job's id: (host, start)}`."""
        for number, job in enumerate(sorted(jobs, key=lambda job: job.submit)):
            self._claim_ids[job.id] = f"{number:012x}"
            self._at(job.submit, self._submit, job)
        while self._events:
            self._now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self._schedule

    def _at(self, moment, action, *arguments):
        heapq.heappush(self._events, (moment, next(self._order), action, arguments))

    def _once_in(self, seconds, action):
        if action not in self._due:
            self._due.add(action)
            self._at(self._now + seconds, action)

    def _submit(self, job):
        prospects = sorted(self._hosts, key=lambda host: self._prospect(host, job))
        self._offers[job.id] = prospects[:MAX_HOSTS]
        for host in self._offers[job.id]:
            delay = HAND_OVER if host.jobs_of[job.user] else RUNNER_START
            host.jobs_of[job.user] += 1
            host.queued += 1
            line = host.lines.setdefault(_kind(job), Line())
            line.jobs.append(job)
            self._join(host, line)
            self._at(self._now + delay + self._draw.uniform(0, JITTER), self._look, host)
        self._once_in(TICK, self._exchange_bids)

    def _prospect(self, host, job):
        running = [Running(len(c.devices), c.started_at, c.ends_by) for c in host.holders.values()]
        kept = min(host.kept, host.free)
        return among_hosts.prospect(
            job.gpus, host.free - kept, kept, running, host.queued, self._now
        )

    def _join(self, host, line):
        """Bring a line's claim up to date with its jobs."""
        first, last = line.jobs[0], line.claim
        if last and last.job == first.id:
            line.claim = last.changed(count=len(line.jobs))
            return
        line.bid = None
        line.claim = Claim(
            self._claim_ids[first.id],
            user=first.user,
            since=first.submit,
            request=_request(first.gpus, first.limit),
            job=first.id,
            wait=Wait(
                host.uuids,
                len(line.jobs),
                is_offered=len(self._hosts) > 1,
                may_keep=last.wait.may_keep if last else len(self._hosts) == 1,
            ),
        )
        host.standings[first.user] = self._in_redis.get(first.user, Standing())
        self._follow_promotion(host, first.user)

    def _follow_promotion(self, host, user):
        own = [line for line in host.lines.values() if line.claim.user == user]
        older = []
        for line in sorted(own, key=lambda line: line.claim.id):
            if (
                moment := queue.oldest_at(line.claim, older, self._now)
            ) != line.claim.wait.oldest_at:
                line.claim = line.claim.changed(oldest_at=moment)
            older = older or [line.claim]

    def _look(self, host):
        while host.free and host.lines:
            waiting = {line.claim.id: line for line in host.waiting()}
            claims = [*host.holders.values(), *(line.claim for line in waiting.values())]
            heard = self._as_heard
            standings = {u: _latest(own, heard.get(u)) for u, own in host.standings.items()}
            policy = Policy(standings=standings, by_arrival=not self._fair_share)
            found = plan(host.devices, claims, policy, self._now)
            host.kept, started = len(found.kept_for), False
            for claim_id, uuids in found.grants.items():
                line = waiting[claim_id]
                if (moment := among_hosts.not_before(line.claim, found)) > self._now:
                    self._at(moment + self._draw.uniform(0, JITTER), self._look, host)
                else:
                    started = True
                    self._start(host, line, uuids)
            if not started:
                self._once_in(LOOK_AGAIN, self._look_everywhere)
                return
        host.kept = 0

    def _look_everywhere(self):
        self._due.discard(self._look_everywhere)
        for host in self._draw.sample(self._hosts, len(self._hosts)):
            self._look(host)

    def _start(self, host, line, uuids):
        job, claim = line.jobs[0], line.claim
        self._schedule[job.id] = host.number, self._now
        host.holders[job.id] = claim.changed(devices=uuids, candidates=(), started_at=self._now)
        host.free -= job.gpus
        host.jobs_of[job.user] += 1
        self._charge(host, job.user, job.gpus)
        self._at(self._now + job.run + HAND_OVER, self._end, host, job)
        # A host that has not heard yet loses the take, and gives its devices to the next job.
        for offered in self._offers.pop(job.id):
            offered.jobs_of[job.user] -= 1
            offered.queued -= 1
            (its_line := offered.lines[_kind(job)]).jobs.remove(job)
            if its_line.jobs:
                self._join(offered, its_line)
            else:
                del offered.lines[_kind(job)]
                self._follow_promotion(offered, job.user)
            if offered is not host and offered.free:
                self._at(self._now + TICK, self._look, offered)
        self._once_in(TICK, self._exchange_bids)

    def _end(self, host, job):
        del host.holders[job.id]
        host.free += job.gpus
        host.jobs_of[job.user] -= 1
        self._charge(host, job.user, -job.gpus)
        self._look(host)
        self._once_in(TICK, self._exchange_bids)

    def _charge(self, host, user, gpus):
        last = self._in_redis.get(user, Standing())
        standing = Standing(last.use_at(self._now), last.gpus + gpus, self._now)
        self._in_redis[user] = host.standings[user] = standing
        self._at(self._now + TTL, self._as_heard.__setitem__, user, standing)

    def _exchange_bids(self):
        self._due.discard(self._exchange_bids)
        bids = {}
        for host in self._hosts:
            by_last_win = {}
            for kind, line in host.lines.items():
                if (winning := line.bid if line.claim.wait.may_keep else None) not in by_last_win:
                    holders = host.holders.values()
                    by_last_win[winning] = among_hosts.obstacles(line.claim, holders, winning)
                line.bid = bids.setdefault(kind, {})[host] = by_last_win[winning]
        chosen, changed = {}, {}
        for host in self._hosts:
            for kind, line in host.lines.items():
                if (job := line.jobs[0]).id not in chosen:
                    theirs = tuple((h.name, bids[kind][h]) for h in self._offers[job.id])
                    chosen[job.id] = _keeping_host(job.user, theirs)
                if (chosen[job.id] == host.name) != line.claim.wait.may_keep:
                    line.claim = line.claim.changed(may_keep=not line.claim.wait.may_keep)
                    changed[host] = True
        for host in changed:
            self._look(host)


def _kind(job):
    return job.user, job.gpus, job.limit


def _latest(own, heard):
    return heard if heard and heard.at > own.at else own


@functools.cache
def _request(gpus, limit):
    return Request(gpus, gpus, order="first", time_limit=limit)  # the cards have no links to weigh


@functools.lru_cache(maxsize=10_000)
def _keeping_host(user, bids):
    return among_hosts.keeping_host(user, dict(bids))
