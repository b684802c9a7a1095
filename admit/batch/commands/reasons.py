"""Why a submitted job waits or has ended, in words."""

import contextlib
import functools
import time
from collections.abc import Sequence

from admit.batch.hosts.revival import heard_runners
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.sweep_standing import as_shown
from admit.batch.runner.attempts import has_run_out_of_memory
from admit.errors import StoreDown
from admit.manage.cancel import live_claims
from admit.model.claim import Claim
from admit.model.code import some_of
from admit.model.job import MOST_HOSTS_QUOTED, RUNNING
from admit.model.runner_notice import RunnerNotice
from admit.planner.explanation import with_advice
from admit.util.moments import format_moment

_MOST_LOOKED_AT, _MOST_IN_VAIN = 100, 10
"""A listing looks at the files of no more queued jobs than the first. It stops sooner if as many
as the second, one after another, are not held."""


class Reasons:
    """It reads claims, runners and other jobs once, if at all."""

    def __init__(self, lookup: JobLookup, known: Sequence[FoundJob]) -> None:
        self._lookup, self._machine = lookup, lookup.machine
        self.known = {job.id: job for job in known}
        """The jobs that have been read so far."""
        self._files_looked_at = self._in_vain = 0

    def of(self, job: FoundJob) -> str | None:
        if job.is_over:
            return job.attempt.reason if job.attempt and job.attempt.is_last else None
        if job.unheard:
            return f"waits to hear from {', '.join(job.unheard)}, as Redis may have lost news of it"
        taker = job.listing and job.listing.taken_by
        hosts = (taker,) if taker and not job.attempt else job.hosts
        left = [host for host in hosts if host in self._runners or host not in self._forgotten]
        if hosts and not left:
            return f"{', '.join(hosts)} was forgotten; end it with `admit cancel --force`"
        runners = [self._runners[host] for host in left if host in self._runners]
        if sum(runner.is_silent for runner in runners) == len(left) > 0:
            since = format_moment(time.time() - min(r.silent_seconds for r in runners))
            return f"silent since {since}: {', '.join(left)}"
        if job.state == RUNNING:
            return None
        if job.is_starting:
            return "it is starting"
        if held := self.held_by(job) or self._held_by_a_file(job):
            return held
        why = self._why_it_waits(job, runners)
        if job.attempt and has_run_out_of_memory(job.attempt):
            return f"{job.attempt.reason}; {why}"
        return why

    def _why_it_waits(self, job: FoundJob, runners: Sequence[RunnerNotice]) -> str:
        if waits := [claim for claim in self.waiters if claim.job == job.id and claim.reason]:
            several, more = len(job.hosts) > 1, len(waits) - MOST_HOSTS_QUOTED
            waits = sorted(waits, key=lambda c: (not c.wait.may_keep, c.host))[:MOST_HOSTS_QUOTED]
            advised = (with_advice(c.reason or "", c, c.wait.gone_by, time.time()) for c in waits)
            hosts = (f"{claim.host}: " * several for claim in waits)
            quoted = [host + why for host, why in zip(hosts, advised, strict=True)]
            return " | ".join(quoted + [f"and {more} more"] * (more > 0))
        trouble = next((runner.trouble for runner in runners if runner.trouble), None)
        return trouble or _after_an_attempt(job) or "behind your earlier jobs"

    def held_by(self, job: FoundJob) -> str | None:
        """What a queued job needs besides devices."""
        if not job.record:
            return None
        known, after = self.known, job.record.after
        unknown = {d.id: d.hosts for d in after if d.id not in known}
        if unknown:
            known |= self._lookup.read(unknown, tolerate_outage=True)
        if left := [d.id for d in after if not (d.id in known and known[d.id].is_over)]:
            return f"after {some_of(list(map(as_shown, left)))}"
        if job.record.begin_at and job.record.begin_at > time.time():
            return f"begins at {format_moment(job.record.begin_at)}"
        return None

    def _held_by_a_file(self, job: FoundJob) -> str | None:
        """Its runner says so once the job's turn has come. Before that, only this host can tell."""
        several = len(job.hosts) > 1
        if told := [
            f"{f'{runner.host}: ' * several}{line.partition(' ')[2]}"
            for runner in self._every_runner
            for line in runner.held
            if line.startswith(f"{job.id} ")
        ]:
            return " | ".join(dict.fromkeys(told))
        record = job.record
        if not (record and record.may_be_held and self._lookup.is_only_here(job)):
            return None
        self._files_looked_at += 1
        if self._files_looked_at > _MOST_LOOKED_AT or self._in_vain >= _MOST_IN_VAIN:
            return None
        from admit.batch.records.holds import why_held

        earlier = (self.known[d.id].attempt for d in record.after)
        written = [name for a in (job.attempt, *earlier) if a for name in a.passes_on]
        why = why_held(self._machine.settings, record, self._lookup.folder.input(job.id), written)
        self._in_vain = 0 if why else self._in_vain + 1
        return why

    @functools.cached_property
    def waiters(self) -> list[Claim]:
        return [claim for claim in live_claims(self._machine) if claim.waiting]

    @functools.cached_property
    def _runners(self) -> dict[str, RunnerNotice]:
        """By host, the user's runner that was heard from last."""
        return {runner.host: runner for runner in self._every_runner}

    @functools.cached_property
    def _every_runner(self) -> list[RunnerNotice]:
        found = heard_runners(self._lookup, asks_redis=self._machine.has_redis)
        return sorted(found, key=lambda runner: -runner.silent_seconds)

    @functools.cached_property
    def _forgotten(self) -> set[str]:
        """The hosts that have been retired, and have not reported since."""
        machine = self._machine
        if machine.has_redis:
            from admit.store.fleet import Fleet
            from admit.store.forgotten import read_forgotten

            with contextlib.suppress(StoreDown):
                if retired := set(read_forgotten(machine.connection)):
                    return retired - {machine.settings.host, *Fleet(machine.connection).hosts()}
        return set()


def _after_an_attempt(job: FoundJob) -> str | None:
    if not (last := job.attempt):
        return None
    if not last.has_started:
        return f"{last.host} could not start it: {last.reason}"
    is_offered = last.is_open and last.ending == "failed"
    return f"it has failed on {last.host}, so its other hosts come first" if is_offered else None
