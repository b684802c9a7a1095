"""Restarting runners that were killed or rebooted away, when their user next asks after a job."""

import contextlib
from collections.abc import Iterable

from admit.batch.hosts import launch
from admit.batch.records.answers import answer
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.spool import OPEN
from admit.claims import notices
from admit.errors import StoreDown, StoreError
from admit.model.job import RunnerNotice
from admit.util.users import current_user

# Short, since a host that is down would hold up every `admit jobs`.
_CONNECT_SECONDS = 3


def revive_here(lookup: JobLookup) -> None:
    """Restart this host's runners, and report on the jobs that other hosts ask about.

    It also takes out of Redis the runners that have left, which an old snapshot brings back.
    """
    launch.revive(lookup.folder, lookup.machine.say)
    if lookup.machine.has_redis and lookup.folder.spools_here:
        with contextlib.suppress(StoreError):
            if asked_about := lookup.store.questions(lookup.host):
                answer(lookup.folder, lookup.store, lookup.host, asked_about)
            for spool in lookup.folder.spools_here:
                if not launch.RunnerLock(spool).has_file and not spool.ids(OPEN):
                    lookup.store.leave(spool.id)


def revive_elsewhere(lookup: JobLookup, jobs: Iterable[FoundJob]) -> None:
    """Do the same by SSH on each silent host that these jobs wait for."""
    unfinished = [job for job in jobs if not job.is_over]
    after = [(d, job) for job in unfinished if job.record for d in job.record.after]
    found = lookup.read({d.id: d.hosts for d, _ in after}, tolerate_outage=True)
    needed = {host: job for job in unfinished for host in job.hosts}
    for dependency, job in after:
        if not (known := found.get(dependency.id)) or not known.is_over:
            needed = dict.fromkeys((known or dependency).hosts, known or job) | needed
    needed.pop(lookup.host, None)
    addresses = {host: lookup.address_of(host, job) for host, job in needed.items()}
    if not addresses or not lookup.machine.has_redis:
        return
    from admit.batch.hosts import ssh

    def revive(address: str) -> None:
        with ssh.Call(lookup.machine.settings, address, _CONNECT_SECONDS) as call:
            call.ask("revive")

    try:
        runners = runners_of_user(lookup)
    except StoreError:
        return
    alive = {r.host for r in runners} - {r.host for r in runners if r.is_silent}
    silent = [address for host, address in addresses.items() if address and host not in alive]
    for failure in ssh.failures(revive, silent):
        lookup.machine.say(f"can't restart your runner on {failure}")


def heard_runners(lookup: JobLookup, asks_redis: bool) -> list[RunnerNotice]:
    """The user's runners that the claim folder shows and, unless it is down, that Redis knows."""
    found = notices.read_all(lookup.machine.folder, notices.RUNNER, RunnerNotice)
    if asks_redis:
        with contextlib.suppress(StoreDown):
            found += runners_of_user(lookup)
    return [runner for runner in found if runner.user == current_user()]


def runners_of_user(lookup: JobLookup) -> list[RunnerNotice]:
    """The user's runners that Redis knows, the latest first."""
    from admit.store.jobs import read_runners

    return [r for r in read_runners(lookup.machine.connection) if r.user == current_user()]
