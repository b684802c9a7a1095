"""Ending a wait, a job or a reservation from outside its process."""

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.errors import AdmitError, BadRequest, StoreDown
from admit.machine.machine import Machine
from admit.machine.permissions import require_right_to_end
from admit.machine.reconcile import remove_ended
from admit.manage.calendar import end_booking, live_bookings
from admit.model.claim import Claim
from admit.util.text import quoted
from admit.util.units import format_duration
from admit.util.users import current_user

_SHORTEST_ID = 4
_STAND_IN_STARTS_WITHIN = 3.0


def find_claim(machine: Machine, typed: str) -> Claim:
    """The live claim with this id or beginning of one, or else the user's only one so named."""
    beginning = typed.strip().lower()
    found = claims_beginning(machine, beginning) if is_id_beginning(beginning) else []
    if found:
        only_one(beginning, [claim.id for claim in found])
        return found[0]
    if named := [claim for claim in my_claims(machine) if claim.name == typed.strip()]:
        if len({claim.job or claim.id for claim in named}) > 1:  # one job may wait on many hosts
            some = ", ".join(claim.id for claim in named[:3])
            raise BadRequest(
                f"{len(named)} of yours are named {quoted(typed)}", f"give one of {some}"
            )
        return named[0]
    if is_id_beginning(beginning):
        raise AdmitError(f"nothing has the id {beginning}", "it may have ended, see `admit status`")
    raise BadRequest(
        f"{quoted(typed)} is not an id, nor the name of anything of yours",
        f"give {_SHORTEST_ID} or more characters of an id from `admit status`",
    )


def is_id_beginning(text: str) -> bool:
    return bool(re.fullmatch(rf"[0-9a-f]{{{_SHORTEST_ID},12}}", text))


def only_one(beginning: str, ids: Sequence[str]) -> str:
    if len(ids) > 1:
        raise BadRequest(f"{beginning} begins {', '.join(ids[:5])}", "give more of it")
    return ids[0]


def claims_beginning(machine: Machine, beginning: str) -> list[Claim]:
    """The live claims whose ids begin so: those here or, with none, those anywhere in the pool."""
    found = [claim for claim in local_claims(machine) if claim.id.startswith(beginning)]
    if not found and machine.has_redis:
        found = [entry.claim for entry in machine.registry.everything(beginning)]
    if plain := [claim for claim in found if not claim.is_booking]:
        return plain
    return [claim for claim in live_bookings(machine) if claim.id.startswith(beginning)]


def my_claims(machine: Machine) -> list[Claim]:
    """The user's leases and waiters: in the whole pool or, in an outage, on this host."""
    return [claim for claim in live_claims(machine) if claim.user == current_user()]


def live_claims(machine: Machine) -> list[Claim]:
    """Waiters, leases, and bookings that are to be leases.

    This host's come first: of one job's claims on several hosts, the one here is quickest to end.
    """
    found = {claim.id: claim for claim in local_claims(machine)}
    if machine.has_redis:
        with contextlib.suppress(StoreDown):
            for entry in machine.registry.everything():
                found.setdefault(entry.claim.id, entry.claim)
    plain = [claim for claim in found.values() if not claim.is_booking]
    return plain + [claim for claim in live_bookings(machine) if claim.is_reservation]


def local_claims(machine: Machine) -> list[Claim]:
    """This host's live leases, bookings and waiters."""
    scan = machine.folder.scan()
    leases = [claim for claim in (*scan.held, *scan.booked) if claim.holds_lease]
    return leases + machine.folder.live_waiters(scan)


def end(machine: Machine, claim: Claim, force: bool) -> str:
    """End a reservation, or ask the holder of a wait or a job to end it.

    Returns a sentence that says what will happen.
    """
    require_right_to_end(machine, claim.id, claim.user, force)
    if claim.is_booking:
        end_booking(machine, claim)
        return f"released {claim.id}"
    if all(claim.id != local.id for local in local_claims(machine)):
        machine.registry.cancel(claim)
        if not claim.has_process:
            ending = "released" if claim.user == current_user() else "cancelled"
            machine.leases.release_from_afar(replace(claim, ended=ending, ended_at=time.time()))
            return f"released {claim.id}"
        seconds = claim.ttl if claim.waiting else claim.ttl / 3
        return f"asked {claim.host} to end {claim.id}; it hears within {format_duration(seconds)}"

    if claim.has_process and not _holder_is_alive(machine, claim):
        raise AdmitError(
            f"the admit process of {claim.id} is gone, and admit signals only its own children",
            f"end the job yourself (it began as pid {claim.processes.pid})",
        )
    machine.folder.cancel(claim.id)
    if machine.has_redis and (claim.has_process or claim.user != current_user()):
        with contextlib.suppress(StoreDown):
            machine.registry.record("cancel", f"{claim.id} of {claim.who} on {claim.host}")
    if claim.has_process:
        return f"asked {claim.id} to end"
    if posted := machine.folder.scan().dead.get(claim.id):
        with contextlib.suppress(StoreDown):  # the file stays as proof for the next to come
            remove_ended(machine, posted)
    machine.folder.ring_front()
    return f"released {claim.id}"


def _holder_is_alive(machine: Machine, claim: Claim) -> bool:
    """Whether any process would hear a cancellation. It allows a stand-in time to start."""
    deadline = time.monotonic() + _STAND_IN_STARTS_WITHIN * claim.processes.has_stand_in
    while not machine.folder.holder_is_alive(claim.id):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True
