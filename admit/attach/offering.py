"""The near end's first part: having each host wait for devices, until one may start the job."""

import contextlib
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import NamedTuple

from admit.attach import choosing
from admit.attach.choosing import Readiness
from admit.attach.order import Order
from admit.attach.same_code import SameCode
from admit.attach.signals import stop_this_process
from admit.attach.wire import Wire
from admit.batch.hosts import ssh
from admit.batch.hosts.offers import all_refused
from admit.batch.hosts.pool import pool_terms
from admit.errors import AdmitError, Cancelled, Unavailable
from admit.machine.machine import Machine
from admit.model.job import MAX_HOSTS, MOST_HOSTS_QUOTED
from admit.util import records
from admit.util.threads import start_thread
from admit.util.users import current_user

_LEAST_LOGIN_SECONDS = 10.0


class Heard(NamedTuple):
    """A note from a host, or why it has dropped out."""

    link: "Link"
    note: records.Record | AdmitError


class Signalled(NamedTuple):
    number: int
    how: str


Events = SimpleQueue[Heard | Signalled]


class Link:
    """The connection to one host. A thread of its own logs in. Its news goes to `events`."""

    def __init__(self, address: str, events: Events) -> None:
        self.address, self._events = address, events
        self.readiness = Readiness()
        self.unsaid: list[str] = []
        """What the host has said, if that is to be shown only once it gets the job."""
        self.wire: Wire | None = None
        self._call: ssh.Call | None = None
        self._is_closed = False

    def open(self, connect: Callable[[str], ssh.Call], **terms: object) -> None:
        def log_in() -> None:
            try:
                call = self._call = connect(self.address)
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(call.close)
                    if self._is_closed:
                        return
                    call.ask("attach", **terms)
                    self.wire = Wire(*call.descriptors(), self._hear)
                    on_failure.pop_all()
                self.note(wait=True)
            except AdmitError as error:
                self._events.put(Heard(self, error))

        start_thread("login", log_in)

    def note(self, **fields: object) -> None:
        if self.wire:
            self.wire.note(**fields)

    def close(self) -> None:
        """Hang up, which ends the host's wait or sends its job SIGHUP."""
        self._is_closed = True
        if self.wire:
            self.wire.close()
        if self._call:
            self._call.hang_up()

    def _hear(self, note: records.Record | None) -> None:
        if note is not None:
            return self._events.put(Heard(self, note))
        assert self._call
        self._call.close()
        fix = f"check that `ssh {self.address}` works"
        lost = ssh.FarError(self.address, "the connection was lost", fix)
        return self._events.put(Heard(self, lost))


class Offering:
    """One order's wait on up to `MAX_HOSTS` hosts. It belongs to the main thread."""

    def __init__(
        self,
        machine: Machine,
        order: Order,
        code: SameCode | None,
        addresses: Sequence[str],
        events: Events,
    ) -> None:
        self._machine, self._order, self._code, self._events = machine, order, code, events
        self._unasked = list(addresses)
        self._terms: records.Record = {
            "order": records.to_record(order),
            "code": code and code.terms,
        }
        self._terms |= pool_terms(machine) | {"has_redis": machine.has_redis}
        self.links: dict[str, Link] = {}
        self._refusals: list[AdmitError] = []
        self._refusals_told = 0
        self._speakers: list[Link] = []
        """The hosts that have said something, in the order in which they began."""
        self._keeper: str | None = None
        self._ask_more()

    def take(self, link: Link, note: records.Record | AdmitError) -> Link | None:
        """Act on a host's news. Returns the host that is to start the job, once there is one."""
        if self.links.get(link.address) is not link:
            return None
        try:
            self._take(link, note)
        except Cancelled:
            raise
        except AdmitError as error:
            self._drop(link, error)
        return self._choose()

    def stop(self, number: int) -> None:
        """Stop each host's waiter along with this process, so that others pass it meanwhile."""
        for link in self.links.values():
            link.note(signal=number, pausing=True)
        for link in self.links.values():
            if link.wire:
                link.wire.flush(1)
        stop_this_process(number, with_group=False)
        for link in self.links.values():
            link.note(resume=True)

    def close(self, but: Link | None = None) -> None:
        self._unasked.clear()
        for link in [link for link in self.links.values() if link is not but]:
            self.links.pop(link.address).close()

    def _take(self, link: Link, note: records.Record | AdmitError) -> None:
        if isinstance(note, AdmitError):
            raise note
        if "cancelled" in note:
            raise Cancelled(note["cancelled"])
        if "error" in note:
            raise ssh.Refusal(link.address, *note["error"])
        if "ended" in note:
            raise ssh.FarError(link.address, "its admit was ended", "run this again")
        if "said" in note:
            self._quote(link, f"{link.address}: {note['said']}")
        if "readiness" in note:
            link.readiness = Readiness(*note["readiness"])
            if self._code and link.readiness.ready_on:
                try:
                    self._code.require_same(note["edits"])
                except AdmitError as error:
                    raise ssh.Refusal(link.address, error.cause, error.fix) from None
            if link.readiness.ready_on != choosing.CPU:
                self._tell_refusals()

    def _quote(self, link: Link, message: str) -> None:
        """Pass on what the first few hosts say. Every host says why the job waits."""
        if link not in self._speakers:
            self._speakers.append(link)
            if len(self._speakers) == MOST_HOSTS_QUOTED + 1:
                self._machine.say("it waits on more hosts too; see `admit status --all`")
        if link in self._speakers[:MOST_HOSTS_QUOTED] or len(self.links) == 1:
            self._machine.say(message)
        else:
            link.unsaid.append(message)

    def _settle_on(self, link: Link) -> None:
        self.close(but=link)
        while link.unsaid:
            self._machine.say(link.unsaid.pop(0))

    def _choose(self) -> Link | None:
        by_host = {address: link.readiness for address, link in self.links.items()}
        if starter := choosing.host_to_start(by_host):
            self._tell_refusals()
            self._settle_on(self.links[starter])
            return self.links[starter]
        if preemptor := choosing.host_to_preempt(by_host):
            self._settle_on(self.links[preemptor])
            self.links[preemptor].note(is_only_host=True)
        elif (keeper := choosing.host_to_keep(current_user(), by_host)) != self._keeper:
            self._keeper = keeper
            for address, link in self.links.items():
                link.note(may_keep=address == keeper)
        return None

    def _drop(self, link: Link, error: AdmitError) -> None:
        self.links.pop(link.address).close()
        self._refusals.append(error)
        self._ask_more()
        if not self.links:
            gave_up = [e for e in self._refusals if e.exit_status == Unavailable.exit_status]
            last = all_refused(self._refusals[self._refusals_told :])
            raise Unavailable(last.cause, last.fix) if gave_up else last

    def _tell_refusals(self) -> None:
        for refusal in self._refusals[self._refusals_told :]:
            self._machine.say(f"not queued on {refusal}")
        self._refusals_told = len(self._refusals)

    def _ask_more(self) -> None:
        while self._unasked and len(self.links) < MAX_HOSTS:
            link = Link(self._unasked.pop(0), self._events)
            self.links[link.address] = link
            link.open(self._connect, **self._terms)

    def _connect(self, address: str) -> ssh.Call:
        settings, max_wait = self._machine.settings, self._order.request.max_wait
        seconds = ssh.OFFER_LOGIN_SECONDS
        if max_wait is not None:
            seconds = min(seconds, max(max_wait, _LEAST_LOGIN_SECONDS))
        is_here = address.casefold() == settings.host.casefold()
        call = ssh.CallHere if is_here else ssh.Call
        return call(settings, address, login_seconds=seconds, command="_attach")
