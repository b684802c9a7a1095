"""A granted claim, from the live check to the release.

Nothing that goes wrong here ends a job: with Redis gone, the lock on the claim still holds.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from admit import release
from admit.admission.environment import job_variables
from admit.admission.grant import CUT_SHORT
from admit.admission.limits import EndJob, TimeLimit, watch_for_idleness
from admit.admission.meter import Meter
from admit.admission.outgrown import ShareWatch
from admit.admission.preempted import why_preempted
from admit.admission.stand_in import RUNNING, StandIn
from admit.admission.strays import FIRST_GLANCE_SECONDS, watch_for_strays
from admit.claims import claim_file, clock_steps
from admit.claims.bell import Bell
from admit.claims.claim_file import ClaimFile
from admit.claims.folder import ClaimFolder
from admit.errors import ConfigError, Shortage, StoreDown, StoreError
from admit.machine import calendar
from admit.machine.fair_share import publish_standing
from admit.machine.machine import Machine
from admit.machine.permissions import Cancellations
from admit.model.claim import PREEMPTED, Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.request import Request
from admit.model.timings import HOLDER_TICK_SECONDS
from admit.model.usage import Usage
from admit.util.files import writing
from admit.util.text import say_nothing
from admit.util.threads import start_thread
from admit.util.units import format_duration

if TYPE_CHECKING:
    from admit.store.leases import Renewal

_COPY_AFTER_SECONDS = 0.1
"""A shorter job does without a copy of admit; see `admit.release`."""
_CONNECT_AFTER_SECONDS = 0.05
"""An adopted claim is renewed this soon, so that its release finds a connection to Redis open."""


class Terms(NamedTuple):
    """What a claim was granted under."""

    policy: Policy
    inherited: Mapping[str, str]
    """The environment of whoever asked."""
    everything: list[Device]
    """All the host's devices."""


class Parcel(NamedTuple):
    """What another process needs, pickled and beside `Holder.descriptors`, to adopt a claim."""

    file: ClaimFile
    terms: Terms


class Holder:
    """Keeps one granted claim alive, and gives its devices up at the end.

    Call `keep`, start the job, call `begin`, and at the end `release`. A reservation has
    `set_deadline` and `abandon` instead.

    `keep` starts up to four threads. `keeper` renews the lease, restores deleted files, reports to
    the stand-in and hears of a cancellation, an extension or a preemption. `limit` and `idle` watch
    the job's limits, and `share` its memory. The keeper later starts `strays`, which looks for the
    job on other devices, and `begin` starts `meter`. None of them ends the job itself: that is for
    `end_job`. The public methods are safe from any thread, and `_lock` guards the claim's file, its
    bell and the stand-in.
    """

    def __init__(self, machine: Machine, file: ClaimFile, bell: Bell, terms: Terms) -> None:
        self._machine, self._file, self._bell, self._terms = machine, file, bell, terms
        self._first_renewal_seconds = HOLDER_TICK_SECONDS
        self._lock = threading.RLock()
        self._over = threading.Event()
        self._kept = self._lease_lost = False
        self._begun = threading.Event()
        self._stand_in: StandIn | None = None
        self._job: tuple[str, tuple[int, ...]] = RUNNING, ()
        self._session = 0
        self._shares: ShareWatch | None = None
        self._meter: Meter | None = None
        self._limit: TimeLimit | None = None
        claim, (policy, inherited, everything) = file.claim, terms
        by_uuid = {device.uuid: device for device in everything}
        self.devices = [by_uuid[uuid] for uuid in claim.devices]
        self.variables = job_variables(claim, self.devices, everything, inherited)
        """What the job's environment gains."""
        self.idle_timeout = _shortest(claim.request.idle_timeout, policy.idle_timeout(claim.user))
        self._cancellations = Cancellations(machine)

    @property
    def claim(self) -> Claim:
        return self._file.claim

    @property
    def descriptors(self) -> tuple[int, int]:
        """Those of its file and its bell, which another process needs to adopt the claim."""
        return self._file.descriptor, self._bell.fileno()

    @property
    def descriptor(self) -> int:
        """The claim's locked file. The job inherits it, so the lock outlasts a killed holder."""
        return self._file.descriptor

    @property
    def stand_in_pid(self) -> int | None:
        return stand_in.pid if (stand_in := self._stand_in) else None

    def describe(self) -> str:
        """The devices in a few words, as in `10G of GPU 3`."""
        labels = ",".join(device.label for device in self.devices)
        share = f"{self.claim.request.share} of " if self.claim.request.share else ""
        simulated = "simulated " if self._machine.settings.simulate else ""
        kind = "MIG instance" if self.devices[0].kind == "mig" else "GPU"
        return f"{share}{simulated}{kind} {labels}"

    def pools_limit(self, asked: Request) -> str:
        """Words to add to `describe`, if it has a time limit that was not asked for."""
        if not (limit := self.claim.request.time_limit) or limit == asked.time_limit:
            return ""
        why = "until the next booking" if self.claim.reason == CUT_SHORT else "by the pool's policy"
        return f", for at most {format_duration(limit)} {why}"

    def keep(self, end_job: EndJob) -> None:
        """Get ready to renew, and to watch for a cancellation and for the job's limits.

        Call it before the job starts: it raises Shortage if there is no thread to do that with.
        """

        def end(ending: str, why: str) -> None:
            self._note_ending(ending)
            end_job(ending, why)

        start_thread("keeper", lambda: self._keep(end))
        self._kept = True
        self._limit = TimeLimit(self.claim.request.time_limit, end, self._over)
        if self.idle_timeout:
            watch = self._machine.settings, self.devices, self.idle_timeout, self._over
            start_thread("idle", lambda: watch_for_idleness(*watch, self._warn, end))
        if self.claim.share_bytes and self._machine.say is not say_nothing:
            machine = self._machine
            shares = ShareWatch(machine.settings, machine.say, self.claim.id, self.devices)
            self._shares = shares
            with contextlib.suppress(Shortage):  # a job can run without its warnings
                start_thread("share", lambda: shares.run(self._over))

    @property
    def parcel(self) -> Parcel:
        return Parcel(self._file, self._terms)

    @staticmethod
    def adopt(
        machine: Machine, parcel: Parcel, descriptors: Sequence[int], job: str, name: str
    ) -> "Holder":
        """Become the holder of a claim that another process has won, for this submitted job."""
        file, (file_descriptor, bell_descriptor) = parcel.file, descriptors
        file.use_descriptor(file_descriptor)
        with contextlib.suppress(OSError):
            file.amend(job=job, name=name, pid=os.getpid(), holder_pid=os.getpid())
        bell = Bell(os.path.dirname(file.path), file.claim.id, bell_descriptor)
        holder = Holder(machine, file, bell, parcel.terms)
        holder._first_renewal_seconds = _CONNECT_AFTER_SECONDS
        return holder

    def leave_to_child(self) -> None:
        """Close this process's descriptors, since a forked one has adopted the claim."""
        if self._stop():
            self._file.close()

    def begin(self, pid: int, session: int | None = None) -> Meter:
        """Record the job's pid, and start its stand-in and its meter.

        `session` defaults to this process's.
        """
        self._job, self._session = (RUNNING, (pid,)), session or os.getsid(0)
        with self._lock, contextlib.suppress(OSError):
            self._file.amend(pid=pid, has_stand_in=True)
        self._begun.set()
        self._meter = Meter(self._machine.settings, pid, self.claim, self.devices, self._note_usage)
        return self._meter

    def command_ended(self, ending: str, pids: Iterable[int]) -> None:
        """Tell the stand-in how the command ended, and which of the job's processes go on."""
        with self._lock:
            if self._job != (job := (ending, tuple(sorted(pids)))):
                self._job = job
                self._reassure_stand_in()

    @property
    def over(self) -> bool:
        return self._over.is_set()

    def set_deadline(self, seconds: float) -> None:
        """Let the claim live with no process, for this long."""
        with writing(self._file.path):
            self._file.amend(until=time.time() + seconds, pid=None, holder_pid=None)
        if self.claim.namespace:
            with contextlib.suppress(StoreDown):  # the next command on this host restores it
                self._machine.leases.renew(self.claim)

    def abandon(self) -> None:
        """Stop holding, and leave the claim to its deadline or to its stand-in."""
        if self._meter:
            self._meter.finish()
        with self._lock:
            if self._kept:
                self._start_stand_in()  # the keeper may not have got to it yet
            if self._stop():
                self._bell.remove()
                if self._stand_in:
                    self._stand_in.take_over()
                self._file.close()

    def release(self, ending: str, on_unlocked: Callable[[], None] = lambda: None) -> None:
        """Give the devices up. Only the first call counts, and it never raises.

        `on_unlocked` is called when the folder shows them free, without waiting for Redis.
        """
        machine, usage = self._machine, self._meter.finish() if self._meter else None
        with self._lock:
            if not self._stop():
                return
            ended_at = clock_steps.now_for(self.claim)
            with contextlib.suppress(OSError):  # if Redis is down, another process reads it
                self._file.amend(ended=ending, ended_at=ended_at, usage=usage)
            self._file.unlock()
            self._file.close()
        on_unlocked()
        try:
            if self.claim.namespace:
                machine.leases.release(self.claim)
        except StoreError:
            self._bell.remove()  # the claim's file stays, as proof that the lease may be taken
            machine.folder.ring_front()
        else:
            machine.folder.ring_front()
            if self.claim.is_charged:
                publish_standing(machine)
            machine.folder.remove_all_of(self.claim.id)
        with self._lock:
            self._bell.ring()  # the keeper ends now, not at its next tick
        self._dismiss_stand_in()

    def _note_ending(self, ending: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not self.over and not self.claim.being_ended:
                self._file.amend(being_ended=ending)

    def _note_usage(self, usage: Usage) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not self.over:
                self._file.amend(usage=usage)  # the next renewal takes it to Redis

    def _warn(self, warning: str | None) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not self.over:
                self._file.amend(reason=warning)  # `admit status` shows it
        if warning:
            self._machine.say(warning)

    def _stop(self) -> bool:
        """Mark the hold as over, and wake its threads. False if it was over already."""
        if self._over.is_set():
            return False
        self._over.set()
        self._begun.set()
        if self._shares:
            self._shares.wake()
        if not self._kept:
            self._bell.close()
        return True

    def _keep(self, end_job: EndJob) -> None:
        """The keeper thread's loop. It wakes at a ring, and at least once a second."""
        self._begun.wait()
        self._start_stand_in()
        self._machine.load_store()
        interval = self.claim.ttl / 3
        retry_interval = min(HOLDER_TICK_SECONDS, interval)
        # Renew early the first time: Redis lacks the job's pid and, after an outage, its lease.
        first_after = min(self._first_renewal_seconds, interval)
        renew_at = time.monotonic() + first_after if self.claim.namespace else math.inf
        settings = self._machine.settings
        folder = ClaimFolder(settings.lock_dir, settings.lasting_folder)  # this thread's own
        seek_strays_at = time.monotonic() + FIRST_GLANCE_SECONDS
        while True:
            pause = _COPY_AFTER_SECONDS if release.lacks_copy() else retry_interval
            rung = self._bell.wait(min(pause, renew_at - time.monotonic()))
            with self._lock:
                if self._over.is_set():
                    return self._bell.close()
                restored = self._restore()
                if rung and self._extend() and self.claim.namespace:
                    renew_at = 0.0  # the pool's copy of the claim says when it ends
                self._reassure_stand_in()
            release.make_copy()
            if rung and self._shares:
                self._shares.wake()
            cancelled_by: str | None = None
            if rung or restored:
                with contextlib.suppress(ConfigError):
                    cancelled_by = self._cancellations.asked_by(self.claim.id)
            # Before the renewal, since a booking does not wait for a slow Redis.
            why = None if cancelled_by else why_preempted(self.claim, self.devices, folder)
            if why and not self.over:
                end_job(PREEMPTED, why)
            if time.monotonic() >= renew_at:
                renewal = self._renew()
                renew_at = time.monotonic() + (interval if renewal else retry_interval)
                cancelled_by = cancelled_by or (renewal.cancelled_by if renewal else None)
                if renewal and self.claim.request.preemptible:  # for a drain from another host
                    calendar.fetch(self._machine, folder.calendar, may_send=False)
            if cancelled_by and not self.over:
                end_job("cancelled", f"cancelled by {cancelled_by}")
            if time.monotonic() >= seek_strays_at:
                seek_strays_at = math.inf
                self._watch_for_strays()

    def _extend(self) -> bool:
        """Take up a longer time limit, if `admit extend` has asked for one. Returns whether so."""
        with contextlib.suppress(OSError, ValueError):
            seconds = not self.claim.being_ended and claim_file.read(self.descriptor).extend_to
            if seconds and self._limit and self._limit.extend_to(seconds):
                request = replace(self.claim.request, time_limit=seconds)
                self._file.amend(request=request, extend_to=None)
                return True
        return False

    def _watch_for_strays(self) -> None:
        machine, claim = self._machine, self.claim
        others = [d for d in self._terms.everything if not claim.covers(d.uuid) and not d.fault]
        if others and machine.say is not say_nothing:
            watch = machine.settings, machine.say, claim.id, others, self._over
            with contextlib.suppress(Shortage):  # a job can run without its warnings
                start_thread("strays", lambda: watch_for_strays(*watch))

    def _start_stand_in(self) -> None:
        """Start the stand-in. If that fails, only the job's own copy of the lock covers a kill."""
        with self._lock, contextlib.suppress(OSError):
            if not self.over and not self._stand_in:
                self._stand_in = StandIn(self._machine.settings, self._file, self._session)
                self._reassure_stand_in()

    def _reassure_stand_in(self) -> None:
        if self._stand_in:
            self._stand_in.tell(*self._job)

    def _dismiss_stand_in(self) -> None:
        stand_in, self._stand_in = self._stand_in, None
        if stand_in:
            stand_in.dismiss()
            stand_in.reap()

    def _renew(self) -> "Renewal | None":
        """Renew the lease, and tell the user of any trouble. None if Redis did not answer."""
        machine = self._machine
        try:
            renewal = machine.leases.renew(self.claim)
        except StoreError as error:
            if not self.over:
                machine.note_outage(error, "the job goes on, and keeps its devices")
            return None
        machine.note_outage(None)
        if renewal.devices_lost and not self._lease_lost:
            machine.say(
                "another job took this one's lease while it could not be renewed, so they may "
                "share a device; to prevent that, give all containers one claim folder"
            )
        self._lease_lost = bool(renewal.devices_lost)
        return renewal

    def _restore(self) -> bool:
        """Post the claim and its bell again if someone has deleted them. Returns whether so.

        If posting fails, the next tick tries again.
        """
        if not self._file.deleted and not self._bell.deleted:
            return False
        folder = self._machine.folder
        with contextlib.suppress(ConfigError):
            folder.open()
            if self._file.deleted:
                stale = self._file
                self._file = folder.post(replace(stale.claim, folder=folder.identity))
                stale.close()
                self._dismiss_stand_in()
                self._start_stand_in()
            stale_bell, self._bell = self._bell, folder.new_bell(self.claim.id)
            stale_bell.close()
        return True


def _shortest(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)
