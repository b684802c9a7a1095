"""`admit cancel --mine` and `--user`: ending all that one user has, across the pool.

Like any cancel it only leaves requests, in the claim folder and in Redis. Each holder, runner and
sweep ends its own processes.
"""

import difflib
import time
from collections.abc import Callable, Iterable, Sequence

from admit.batch.commands.cancel import cancel_jobs
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.claims import notices
from admit.errors import AdmitError, StoreError
from admit.machine.permissions import require_admin
from admit.manage.cancel import end, live_claims
from admit.model.claim import Claim
from admit.model.job import QUEUED, part_name
from admit.model.runner_notice import SILENT_AFTER, RunnerNotice
from admit.sweep.cancel import cancel_sweep
from admit.sweep.progress import active_sweeps
from admit.sweep.status import read_sweep
from admit.util.text import counted, quoted
from admit.util.users import current_user

_LONGEST_EMPTYING_SECONDS = 60.0
_PAUSE_SECONDS = 0.02


class CancelAll:
    """One such command. What it can't end goes into `failures`, and it goes on with the rest."""

    def __init__(self, lookup: JobLookup, user: str, only_queued: bool, force: bool) -> None:
        self._lookup, self._machine = lookup, lookup.machine
        self._user, self._only_queued, self._force = user, only_queued, force
        self._is_own = user == current_user()
        self._asked: set[str] = set()
        self.said: list[str] = []
        """A sentence on each thing that was ended, or asked to end."""
        self.failures: list[AdmitError] = []

    def run(self, with_reservations: bool) -> None:
        machine = self._machine
        if machine.has_redis:
            self._lookup.store.epoch()  # in an outage, what is on other hosts would be missed
        if not self._is_own:
            require_admin(machine, "end other people's work")
        jobs = [job for job in self._jobs() if not job.is_over]
        sweeps = self._sweeps()
        heard = {job.id for job in jobs} - self._unheard(jobs)

        def is_wanted(claim: Claim) -> bool:
            """False if it ends with its sweep or its submitted job, or is to stay."""
            if claim.sweep and (self._only_queued or claim.host in sweeps.get(claim.sweep, ())):
                return False
            return claim.job not in heard and (claim.has_process or with_reservations)

        if self._only_queued:
            jobs = [job for job in jobs if job.state == QUEUED]
        else:
            self.said += (cancel_sweep(machine, f"{self._user}/{s}", force=True) for s in sweeps)
            # Their started parts stop by themselves, and a signal as well could cut a hook off.
            parts = set(map(part_name, sweeps))
            jobs = [job for job in jobs if job.summary.name not in parts or not job.has_run]
        # What waits goes first, or it would start on the cards that the rest set free.
        waiters = self._end_claims(lambda claim: claim.waiting and is_wanted(claim))
        runners = [] if self._is_own or machine.has_redis else self._empty_runners()
        self.said += cancel_jobs(self._lookup, jobs, self._force)
        holders = [] if self._only_queued else self._end_claims(is_wanted)
        self._note_multiruns([c for c in holders if c.sweep not in sweeps], waiters)
        self._note_private_jobs(runners, sum(bool(c.job) for c in holders) + len(sweeps))

    def why_nothing(self) -> str:
        """The sentence for a run that found nothing. The name may have been mistyped."""
        if self._is_own:
            return "you have nothing to cancel"
        others = sorted({claim.user for claim in live_claims(self._machine)} - {self._user})
        by_lower_case = {user.lower(): user for user in others}
        close = difflib.get_close_matches(self._user.lower(), by_lower_case, n=1)
        hint = f"; did you mean {by_lower_case[close[0]]}?" if close else ""
        return f"{self._user} has nothing to cancel{hint}"

    def _jobs(self) -> Iterable[FoundJob]:
        """At least the user's unfinished jobs. Another's are known only through Redis."""
        if self._is_own:
            return self._lookup.unfinished()
        if not self._machine.has_redis:
            return []
        from admit.store.jobs import JobStore

        return self._lookup.read(JobStore(self._machine.connection, self._user).ids()).values()

    def _sweeps(self) -> dict[str, set[str]]:
        """The user's unfinished sweeps, each with the hosts where a runner would hear a cancel."""
        machine, user = self._machine, self._user
        names = [s.name for s in active_sweeps(machine) if s.user == user and s.is_unfinished]
        found = filter(None, (read_sweep(machine, user, name) for name in names))
        return {sweep.name: {host.host for host in sweep.hosts if host.active} for sweep in found}

    def _unheard(self, jobs: Sequence[FoundJob]) -> set[str]:
        """The jobs with no runner to pass a cancel on. Only its own user can restart one."""
        if self._is_own or not jobs:
            return set()
        from admit.store.jobs import read_runners

        runners = read_runners(self._machine.connection)
        alive = {r.host for r in runners if r.user == self._user and not r.is_silent}
        return {job.id for job in jobs if alive.isdisjoint(job.hosts)}

    def _claims(self) -> list[Claim]:
        return [claim for claim in live_claims(self._machine) if claim.user == self._user]

    def _end_claims(self, is_wanted: Callable[[Claim], bool]) -> list[Claim]:
        """End those that are wanted and have not been asked yet, and return them."""
        claims = [c for c in self._claims() if c.id not in self._asked and is_wanted(c)]
        for claim in sorted(claims, key=lambda claim: not claim.has_process):  # reservations last
            self._asked.add(claim.id)
            try:
                self.said.append(end(self._machine, claim, force=True))
            except StoreError:
                raise
            except AdmitError as error:
                if any(live.id == claim.id for live in self._claims()):  # else it has just ended
                    self.failures.append(error)
        return claims

    def _empty_runners(self) -> list[RunnerNotice]:
        """Cancel another user's queued jobs with no Redis, and return their runners afterwards.

        Only the first job of each group has a claim to be cancelled by. So this goes on until each
        runner has posted its counts after the last cancel, or is silent.
        """
        began = last_cancel = time.monotonic()
        while True:
            if self._end_claims(lambda claim: claim.waiting and claim.job is not None):
                last_cancel = time.monotonic()
            quiet = time.monotonic() - last_cancel - 10 * _PAUSE_SECONDS
            found = notices.read_all(self._machine.folder, notices.RUNNER, RunnerNotice)
            runners = [runner for runner in found if runner.user == self._user]
            is_settled = not any(quiet <= r.silent_seconds <= SILENT_AFTER for r in runners)
            if is_settled or time.monotonic() - began > _LONGEST_EMPTYING_SECONDS:
                return runners
            time.sleep(_PAUSE_SECONDS)

    def _note_private_jobs(self, runners: Sequence[RunnerNotice], running_ended: int) -> None:
        running = 0 if self._only_queued else sum(runner.running for runner in runners)
        if left := sum(runner.queued for runner in runners) + max(running - running_ended, 0):
            self.failures.append(
                AdmitError(
                    f"{self._user} has {counted(left, 'more submitted job')} with no claim, which "
                    "with no Redis only they can cancel",
                    "run `admit cancel --mine` as them",
                )
            )

    def _note_multiruns(self, holders: Sequence[Claim], waiters: Sequence[Claim]) -> None:
        """Warn of each Hydra multirun that may go on: only a cancel of its wait stops one."""
        for name in sorted({c.sweep for c in holders if c.sweep} - {c.sweep for c in waiters}):
            self._machine.say(
                f"warning: the multirun {quoted(name)} is not waiting, so it may start further "
                "jobs; repeat this if it does"
            )
