"""What people do from outside a claim's process: extend, release, cancel and set policy."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from admit import clock
from admit.arrival import check_reservation
from admit.claim import LEASE, RESERVATION, Claim, current_user
from admit.errors import AdmitError, BadRequest, DriverError, StoreDown
from admit.machine import Machine
from admit.policy import STORED_FORM, Policy, parse_field, show_value
from admit.request import named
from admit.text import quoted
from admit.units import MAX_SECONDS, format_duration

_SHORTEST_ID = 4
_STAND_IN_STARTS_WITHIN = 3.0


def find_claim(machine: Machine, typed: str) -> Claim:
    """The live claim with this id or beginning of one, here or anywhere in the pool."""
    beginning = typed.strip().lower()
    if not re.fullmatch(rf"[0-9a-f]{{{_SHORTEST_ID},12}}", beginning):
        raise BadRequest(
            f"{quoted(typed)} is not an id; give {_SHORTEST_ID} or more characters of one from "
            "`admit status`"
        )
    found = [claim for claim in local_claims(machine) if claim.id.startswith(beginning)]
    if not found and machine.namespace:
        found = [entry.claim for entry in machine.registry.everything(beginning)]
    if not found:
        raise AdmitError(f"nothing has the id {beginning}; it may have ended, see `admit status`")
    if len(found) > 1:
        raise BadRequest(
            f"{beginning} begins {', '.join(c.id for c in found[:5])}; give more of it"
        )
    return found[0]


def local_claims(machine: Machine) -> list[Claim]:
    listing = machine.folder.scan()
    return [c for c in listing.held if c.holds_lease] + machine.folder.live_waiters(listing)


def my_reservations(machine: Machine) -> list[Claim]:
    held = {claim.id: claim for claim in machine.folder.scan().held}
    if machine.namespace:  # a reboot clears the folder, and a reservation outlasts it in Redis
        with contextlib.suppress(StoreDown):
            in_pool = filter(_is_my_reservation, (e.claim for e in machine.registry.everything()))
            held |= {c.id: c for c in in_pool if c.id not in held and _was_made_here(machine, c)}
    return sorted(filter(_is_my_reservation, held.values()), key=lambda claim: claim.since)


def _is_my_reservation(claim: Claim) -> bool:
    return claim.kind == RESERVATION and claim.until is not None and claim.user == current_user()


def _was_made_here(machine: Machine, claim: Claim) -> bool:
    """By its cards, since a name can be shared or changed. A container differs only by name."""
    if claim.host != machine.settings.host and clock.is_of_this_boot(claim):
        return False
    try:
        devices = machine.probe.devices or machine.probe.identify()
    except DriverError:
        return False
    return any(claim.covers(device.uuid) for device in devices)


def pick_reservation(machine: Machine, typed: str | None) -> Claim:
    """The one named, else the one exported into this shell, else the user's only one."""
    if typed is not None:
        claim = find_claim(machine, typed)
        if claim.until is None:
            raise AdmitError(f"{claim.id} is not a reservation; end it with `admit cancel`")
        return claim
    mine = my_reservations(machine)
    exported = [claim for claim in mine if claim.id == os.environ.get(LEASE)]
    if len(exported or mine) == 1:
        return (exported or mine)[0]
    if not mine:
        raise AdmitError(f"you have no reservation on {machine.settings.host}; see `admit status`")
    raise BadRequest(f"you have several reservations; name one: {_listed(mine)}")


def extend(machine: Machine, claim: Claim, seconds: float) -> float:
    """Move a reservation's deadline later, and return the seconds that it now has left."""
    if claim.user != current_user():
        raise AdmitError(f"{claim.id} is {claim.user}'s; only they can extend it")
    policy = read_policy(machine)
    if not (posted := machine.folder.scan().holders.get(claim.id)) or not posted.claim.until:
        if not _was_made_here(machine, claim):
            raise AdmitError(f"{claim.id} is on {claim.host}; extend it there")
        raise AdmitError(
            f"{claim.id} has no claim here, as after a reboot; release it and reserve again"
        )
    until = min(posted.claim.until + seconds, time.time() + MAX_SECONDS)
    check_reservation(until - time.time(), policy)
    machine.folder.amend(posted, until=until, reason=None)
    # If it lapsed in that moment, someone may have taken its devices.
    if time.time() >= posted.claim.until:
        machine.folder.cancel(claim.id)
        raise AdmitError(f"{claim.id} has just ended; reserve again")
    if machine.namespace and claim.namespace == machine.namespace:
        try:
            machine.leases.renew(replace(posted.claim, until=until))
        except StoreDown as outage:
            machine.note_outage(outage, "it is extended on this host, and there when Redis is back")
    return until - time.time()


def end(machine: Machine, claim: Claim, force: bool) -> str:
    """End a reservation, or ask the holder of a wait or a job to end it. Says what will happen."""
    require_right_to_end(machine, claim.id, claim.user, force)
    if all(claim.id != local.id for local in local_claims(machine)):
        machine.registry.cancel(claim)
        if claim.until is not None:
            ending = "released" if claim.user == current_user() else "cancelled"
            machine.leases.release_from_afar(replace(claim, ended=ending, ended_at=time.time()))
            return f"released {claim.id}"
        seconds = claim.ttl if claim.waiting else claim.ttl / 3
        return f"asked {claim.host} to end {claim.id}; it hears within {format_duration(seconds)}"

    if claim.until is None and not _has_holder(machine, claim):
        raise AdmitError(
            f"the admit process of {claim.id} is gone, and admit signals only its own children; "
            f"end the job yourself (it began as pid {claim.pid})"
        )
    machine.folder.cancel(claim.id)
    if machine.namespace and (claim.until is None or claim.user != current_user()):
        with contextlib.suppress(StoreDown):
            machine.registry.record("cancel", f"{claim.id} of {claim.who} on {claim.host}")
    if claim.until is None:
        return f"asked {claim.id} to end"
    if posted := machine.folder.scan().dead.get(claim.id):
        with contextlib.suppress(StoreDown):  # the file stays as proof for the next to come
            machine.bury(posted)
    machine.folder.ring_front()
    return f"released {claim.id}"


def _has_holder(machine: Machine, claim: Claim) -> bool:
    """Whether a process would hear a cancellation. A stand-in takes a moment to start."""
    deadline = time.monotonic() + _STAND_IN_STARTS_WITHIN * claim.has_stand_in
    while not machine.folder.has_holder(claim.id):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True


def read_policy(machine: Machine) -> Policy:
    """With no Redis, or during an outage, there are no rules."""
    if machine.namespace:
        with contextlib.suppress(StoreDown):
            return machine.registry.policy()
    return Policy()


def change_policy(machine: Machine, typed_key: str, typed: str | None, user: str | None) -> str:
    """Set a rule, or with no value unset it. Says what is now in force."""
    key, field = parse_field(typed_key, user)
    value = None if typed is None else named(key, STORED_FORM[key], typed)
    before = machine.registry.policy()
    require_admin(machine, "change policy")
    others = {name: old for name, old in before.values.items() if name != field}
    after = Policy(others | ({field: value} if value else {}))
    if not after.is_admin(current_user()):
        raise BadRequest(f"that list would lock you out; include {current_user()} in it")
    user = field.partition(":")[2]
    if key == "admins":
        shown = ", ".join(after.admins) or "anyone"
    else:
        shown = show_value(key, after.in_force(user)[key])
    outcome = f"{key}{f' for {user}' * bool(user)} is now {shown}"
    machine.registry.set_policy(field, value, outcome)
    return outcome


def require_right_to_end(machine: Machine, what: str, owner: str, force: bool) -> None:
    if owner != current_user():
        if not force:
            raise AdmitError(f"{what} is {owner}'s; add --force to end it anyway")
        require_admin(machine, "end other people's work")


def require_admin(machine: Machine, action: str) -> None:
    policy = read_policy(machine)
    if not policy.is_admin(current_user()):
        raise AdmitError(f"only the admins may {action}; ask {', '.join(policy.admins)}")


def _listed(reservations: Sequence[Claim]) -> str:
    def describe(claim: Claim) -> str:
        left = format_duration((claim.until or 0) - time.time())
        return f"{claim.id} ({f'{claim.name}, ' if claim.name else ''}{left} left)"

    return ", ".join(map(describe, reservations))
