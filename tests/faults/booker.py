"""A long-lived user who books cards a few seconds ahead. Its one argument is JSON: see `Booker`.

In each round it makes a booking or a maintenance window, tries to spoil that with a job that stays
until it is told to end, works in the booking, and may extend and release it.
"""

import contextlib
import itertools
import json
import math
import os
import random
import sys
import threading
import time
from dataclasses import dataclass

from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.errors import AdmitError, Unavailable
from admit.machine.machine import Machine
from admit.manage import bookings, cancel, drain_commands
from admit.manage.calendar import end_booking, live_bookings
from admit.model.claim import LEASE
from admit.model.request import parse_request
from admit.settings import load_settings
from admit.util.ids import new_id
from admit.util.users import current_user
from faults import history

_WINDOW_SHARE = 0.2
_LONG_SECONDS = 3 * 3600
"""More than any step of the clock."""
_OVERSTAY_SECONDS = 8


@dataclass
class Booker:
    client: str
    seat: str
    """The name of its bookings, and of those of the killed bookers that it follows."""
    site: str
    seed: str
    shares_cards: bool
    """Whether jobs of another claim folder reach its cards."""
    books_long: bool
    """Where some processes' clocks are stepped, only a release ends a booking for all of them."""
    pause: float
    stop_file: str

    def work(self):
        self._rng, self._numbers, self._queued = random.Random(self.seed), itertools.count(), False
        with Machine(load_settings(), self._hear, keep_helper=True) as self._machine:
            while not os.path.exists(self.stop_file):
                with self._going_on():
                    self._take_over()
                    self._round()
                self._rest(self._rng.uniform(0, 2 * self.pause))
            while left := self._look():
                with self._going_on():
                    self._release(left[0])

    def _rest(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not os.path.exists(self.stop_file):
            time.sleep(0.2)

    @contextlib.contextmanager
    def _going_on(self):
        """Rivals and faults may refuse any booking, extension or release."""
        try:
            yield
        except AdmitError as error:
            self._hear(f"refused: {error}")
            time.sleep(0.2)

    def _take_over(self):
        """Use and release what a killed booker, or a round that was refused, has left."""
        for booking in self._look():
            if self.books_long:
                self._work_in(booking)
            self._release(booking)

    def _round(self):
        rng = self._rng
        begins_at = math.ceil(time.time() + rng.uniform(1, 3))
        seconds = _LONG_SECONDS if self.books_long else rng.choice([2, 3])
        make = self._drain if rng.random() < _WINDOW_SHARE else self._book
        booking = make(begins_at, seconds)
        if rng.random() < 0.3:  # one that overlaps it, or follows at once
            with self._going_on():
                self._book(begins_at + rng.choice([1, seconds]), seconds)
        if rng.random() < 0.1:
            return self._release(booking)
        self._spoil(booking)
        self._work_in(booking)
        if rng.random() < 0.4:
            booking = self._extend(booking)
        self._look()
        if self.books_long or rng.random() < 0.4:
            self._release(booking)
        else:
            time.sleep(max(booking.until - time.time(), 0))
        return None

    def _book(self, begins_at, seconds):
        request = parse_request(n=self._rng.choices([1, 2], [4, 1])[0], name=self.seat)
        wish = bookings.Wish(new_id(), current_user(), request, begins_at, seconds)
        made = bookings.book(self._machine, wish)
        named = None if self.shares_cards else [lease.id for lease in made.blockers]
        self._confirm(made.booking, made.booking.devices, begins_at, named=named)
        return made.booking

    def _drain(self, begins_at, seconds):
        machine, reason = self._machine, self._new_tag()
        device = self._rng.choice([d for d in machine.probe.read() if d.index < 2])
        target = drain_commands.Target.parse(machine, None, [device.label], f"{self.seat} {reason}")
        begin = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(begins_at))
        drain_commands.take_out_for(machine, target, begin, f"+{seconds}s")
        (window,) = (c for c in machine.folder.calendar.entries() if c.reason == target.reason)
        self._confirm(window, [device.uuid], begins_at)
        return window

    def _extend(self, booking):
        _log_change("extending", booking, more_seconds=1)
        longer = bookings.extend(self._machine, booking.id, 1)
        _log_change("extended", longer)
        return longer

    def _release(self, booking):
        _log_change("releasing", booking)
        if booking.is_drain:
            end_booking(self._machine, booking)
        else:
            cancel.end(self._machine, cancel.find_claim(self._machine, booking.id), force=False)
        _log_change("released", booking)

    def _confirm(self, booking, uuids, begins_at, named=None):
        where = {"site": self.site, "host": booking.host, "uuids": list(uuids)}
        now = time.time()
        assert begins_at <= booking.since <= max(begins_at, now), "it moves only if it is made late"
        times = {"begins_at": booking.since, "until": booking.until, "confirmed_at": now}
        whose = {"user": None if booking.is_drain else booking.user, "named": named}
        _log(booking={"id": booking.id, **where, **times, **whose})

    def _look(self):
        """Log the live bookings that admit knows of, and return those of this seat."""
        began, found = time.time(), live_bookings(self._machine)
        host, ids = self._machine.settings.host, [booking.id for booking in found]
        _log(listing={"host": host, "start": began, "end": time.time(), "ids": ids})
        return [c for c in found if self.seat in (c.name, (c.reason or "").partition(" ")[0])]

    def _spoil(self, booking):
        """Ask for a booked card with a limit that may be too long, or as preemptible work."""
        limit = self._rng.choice([None, None, 0.5, 1, _OVERSTAY_SECONDS])
        options = {"time_limit": limit, "preemptible": not limit, "kill_after": 0, "max_wait": 0.5}
        options["devices"] = booking.request.devices[0]
        stay = booking.begins_at + _OVERSTAY_SECONDS - time.time()
        self._job("bounded", options, stay, {"preemptible": not limit})

    def _work_in(self, booking):
        begins_in = max(booking.begins_at - time.time(), 0)
        if booking.is_reservation and begins_in < _LONG_SECONDS / 2:
            options = {"max_wait": begins_in + 1.5}
            self._job("booked", options, self._rng.uniform(0, 1), {"within": booking.id}, booking)

    def _job(self, way, options, seconds, facts, booking=None):
        tag, told_to_end, self._queued = self._new_tag(), threading.Event(), False
        who = {"client": self.client, "site": self.site, "way": way}
        _log(ask={"tag": tag, "at": time.time(), **who, **facts})
        context = RequestContext(dict(os.environ) | ({LEASE: booking.id} if booking else {}))
        try:
            with Waiter(self._machine, parse_request(name=tag, **options), context) as waiter:
                holder = waiter.wait()
        except AdmitError as error:
            if isinstance(error, Unavailable) or (booking and booking.until <= time.time()):
                return _log(gave_up=tag)
            why = {"why": str(error), "had_queued": self._queued}
            return _log(refusal={"tag": tag, "at": time.time(), **why})
        holder.keep(lambda ending, why: told_to_end.set())
        holder.begin(os.getpid())
        who = {"pid": os.getpid(), "uid": os.getuid(), "lease": holder.claim.id}
        _log(key=tag, start=time.time(), tag=tag, uuids=list(holder.claim.devices), **who)
        told_to_end.wait(seconds)
        _log(key=tag, end=time.time())
        return holder.release("finished")

    def _new_tag(self):
        return f"{self.client}.{next(self._numbers)}"

    def _hear(self, message):
        self._queued |= " is waiting for " in message
        print(f"{time.time():.3f} {message}", file=sys.stderr, flush=True)


def _log_change(change, booking, more_seconds=0):
    _log(change=change, id=booking.id, at=time.time(), until=booking.until + more_seconds)


def _log(**entry):
    history.write(os.environ["TEST_LEDGER"], **entry)


if __name__ == "__main__":
    Booker(**json.loads(sys.argv[1])).work()
