"""Booking on other hosts, and telling one of its new rules. Each host does its own part, by SSH."""

import contextlib
import math
from collections.abc import Sequence

import admit
from admit.batch.hosts import ssh
from admit.batch.hosts.pool import another_release, pool_terms, require_same_pool
from admit.batch.records.lookup import JobLookup
from admit.errors import AdmitError, StoreDown
from admit.machine.calendar import pool_calendar
from admit.machine.machine import Machine
from admit.machine.rules import read_policy
from admit.manage import bookings
from admit.manage.bookings import Quote, Taken, Wish
from admit.model.claim import Claim
from admit.util import records
from admit.util.records import Record

_PATIENCE_SECONDS = 3


def book_on(machine: Machine, wish: Wish, addresses: Sequence[str]) -> Quote:
    """Book on one of these hosts: where fewest may be in the way, and then the user's own."""
    from admit.batch.hosts.offers import all_refused

    terms = {"wish": records.to_record(wish), **pool_terms(machine)}
    refusals: list[AdmitError] = []
    if len(addresses) > 1:
        quotes = ssh.on_each(lambda address: _ask(machine, address, "quote", terms), addresses)
        refusals = [found for found in quotes if isinstance(found, AdmitError)]
        willing = {a: q for a, q in zip(addresses, quotes, strict=True) if isinstance(q, Quote)}
        addresses = sorted(willing, key=lambda address: _merit(willing[address]))
    for address in addresses:
        try:
            return _ask(machine, address, "book", terms)
        except (ssh.Refusal, Taken) as refusal:
            refusals.append(refusal)
        except ssh.FarError:  # the host may have booked, and only its reply be lost
            with contextlib.suppress(StoreDown):
                if made := pool_calendar(machine).read([wish.id]).bookings:
                    return Quote(made[0])
            raise
    if taken := [r for r in refusals if isinstance(r, Taken) and r.first_time]:
        raise min(taken, key=lambda refusal: refusal.first_time or math.inf)
    raise all_refused(refusals, "booking")


def extend_anywhere(lookup: JobLookup, booking: Claim, seconds: float) -> Claim:
    machine = lookup.machine
    if machine.folder.calendar.get(booking.id) or booking.host == machine.settings.host:
        return bookings.extend(machine, booking.id, seconds)
    if not (address := lookup.address_of(booking.host, None)):
        cause = f"{booking.id} is on {booking.host}, which is not among your hosts"
        raise AdmitError(cause, "extend it there")
    terms = {"id": booking.id, "seconds": seconds, **pool_terms(machine)}
    return _ask(machine, address, "extend", terms).booking


def have_it_read_the_rules(machine: Machine, host: str) -> None:
    """So that a host with no exporter remembers them before its next request."""
    if host != machine.settings.host and (address := JobLookup(machine).address_of(host, None)):
        with (
            contextlib.suppress(AdmitError),
            ssh.Call(machine.settings, address, _PATIENCE_SECONDS, 3 * _PATIENCE_SECONDS) as call,
        ):
            call.ask("calendar", step="rules", **pool_terms(machine))


def answer(machine: Machine, question: Record) -> Record:
    """The far end of the functions above."""
    if question["version"] != admit.__version__:
        raise another_release(question["version"])
    require_same_pool(machine, question)
    if question["step"] == "rules":
        read_policy(machine)
        return {}
    return _take_step(machine, question)


def _take_step(machine: Machine, question: Record) -> Record:
    if question["step"] == "extend":
        found = Quote(bookings.extend(machine, question["id"], question["seconds"]))
        return records.to_record(found)
    step = bookings.book if question["step"] == "book" else bookings.quote
    try:
        return records.to_record(step(machine, records.from_record(Wish, question["wish"])))
    except Taken as taken:
        return {"taken": [taken.cause, taken.fix, taken.first_time]}


def _ask(machine: Machine, address: str, step: str, terms: Record) -> Quote:
    if address.casefold() == machine.settings.host.casefold():
        try:
            reply = _take_step(machine, {"step": step, **terms})
        except AdmitError as no:
            raise ssh.Refusal(address, no.cause, no.fix, no.exit_status) from None
    else:
        with ssh.Call(machine.settings, address, login_seconds=ssh.OFFER_LOGIN_SECONDS) as call:
            reply = call.ask("calendar", step=step, **terms)
    for message in reply.get("said", ()) if step != "quote" else ():
        machine.say(f"{address}: {message}")
    if "taken" in reply:
        cause, fix, first_time = reply["taken"]
        raise Taken(f"{address}: {cause}", fix, first_time)
    return records.from_record(Quote, reply)


def _merit(found: Quote) -> tuple[int, bool, float]:
    return len(found.blockers), not found.booking.at_home, -found.booking.weight
