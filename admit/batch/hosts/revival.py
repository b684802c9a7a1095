"""Restarting runners that were killed or rebooted away, when their user next asks after a job."""

import contextlib
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from admit.batch.hosts import launch
from admit.batch.records.answers import answer
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.spool import OPEN
from admit.claims import notices
from admit.errors import Shortage, StoreDown, StoreError
from admit.machine.machine import Machine
from admit.model.runner_notice import RunnerNotice
from admit.util.threads import start_thread
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.batch.hosts import ssh

# Short, since a host that is down would hold up every `admit jobs`.
_CONNECT_SECONDS, _LOGIN_SECONDS = 3, 8.0


def revive_here(lookup: JobLookup) -> None:
    """Restart this host's runners, and report on the jobs that other hosts ask about.

    It also takes out of Redis the runners that have left, which an old snapshot brings back.
    """
    launch.revive(lookup.folder, lookup.machine.say)
    if lookup.machine.has_redis and lookup.folder.spools_here:
        with contextlib.suppress(StoreError):
            for name in {spool.host for spool in lookup.folder.spools_here}:
                if asked_about := lookup.store.questions(name):
                    answer(lookup.folder, lookup.store, name, asked_about)
            for spool in lookup.folder.spools_here:
                if not launch.RunnerLock(spool).has_file and not spool.ids(OPEN):
                    lookup.store.leave(spool.id)


def revive_elsewhere(lookup: JobLookup, jobs: Iterable[FoundJob]) -> bool:
    """Do the same by SSH on each silent host that these jobs wait for. False if there is none."""
    Reviver(lookup.machine).call(addresses := silent_addresses(lookup, jobs))
    return bool(addresses)


class Reviver:
    """Calls silent hosts. A login may hang, so whoever can't wait for that uses a thread."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._calls: list[ssh.Call] = []
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def call(self, addresses: Sequence[str]) -> None:
        if not addresses:
            return
        from admit.batch.hosts import ssh

        def revive(address: str) -> None:
            with ssh.Call(
                self._machine.settings, address, _CONNECT_SECONDS, _LOGIN_SECONDS
            ) as call:
                self._calls.append(call)
                call.ask("revive")

        self._calls = []
        for failure in ssh.failures(revive, addresses, lambda _: self.hang_up()):
            self._machine.say(f"can't restart your runner on {failure}")

    def call_meanwhile(self, addresses: Sequence[str]) -> None:
        if addresses:
            with contextlib.suppress(Shortage):
                self._thread = start_thread("revive", lambda: self.call(addresses))

    def hang_up(self) -> None:
        self._machine = Machine(self._machine.settings)  # which says nothing more
        for call in self._calls:
            call.hang_up()


def silent_addresses(lookup: JobLookup, jobs: Iterable[FoundJob]) -> list[str]:
    """How to reach each host that these jobs wait for, and where the user has no runner."""
    unfinished = [job for job in jobs if not job.is_over]
    unfinished += [part for job in unfinished for part in job.parts]
    after = [(d, job) for job in unfinished if job.record for d in job.record.after]
    found = lookup.read({d.id: d.hosts for d, _ in after}, tolerate_outage=True)
    needed = {host: job for job in unfinished for host in (*job.hosts, *job.unheard)}
    for dependency, job in after:
        if not (known := found.get(dependency.id)) or not known.is_over:
            needed = dict.fromkeys((known or dependency).hosts, known or job) | needed
            parts = known.parts if known else ()
            needed = {host: part for part in parts for host in part.hosts} | needed
    elsewhere = ((host, job) for host, job in needed.items() if not lookup.is_here(host))
    addresses = {host: lookup.address_of(host, job) for host, job in elsewhere}
    if not addresses or not lookup.machine.has_redis:
        return []
    try:
        runners = runners_of_user(lookup)
    except StoreError:
        return []
    alive = {r.host for r in runners} - {r.host for r in runners if r.is_silent}
    return [address for host, address in addresses.items() if address and host not in alive]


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
