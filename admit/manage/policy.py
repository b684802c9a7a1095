"""`admit policy set` and `admit policy unset`, and making a pool's first admin."""

import math

from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.machine.permissions import not_an_admin
from admit.machine.rules import in_force
from admit.model.policy import STORED_FORM, Policy, parse_field, show_value
from admit.store.history import history_begins, migrate
from admit.util.moments import format_moment
from admit.util.parsing import named
from admit.util.users import current_user


def become_first_admin(machine: Machine) -> None:
    """Make this user the admin of a pool that has none, and tell them."""
    if machine.registry.claim_admins():
        machine.say(
            f"{current_user()} is now the pool's admin, who alone may change its rules, drain, and "
            f"end others' work; add more with `admit policy set admins {current_user()},NAME`"
        )


def change_policy(
    machine: Machine, typed_key: str, typed: str | None, user: str | None, force: bool = False
) -> str:
    """Set a rule, or with no value unset it. Returns a sentence on what is now in force."""
    key, field = parse_field(typed_key, user)
    value = None if typed is None else named(key, STORED_FORM[key], typed)
    before = machine.registry.policy()
    if not before.trusts(current_user()):
        raise not_an_admin(before, "change policy")
    others = {name: old for name, old in before.values.items() if name != field}
    after = Policy(others | ({field: value} if value else {}))
    if not after.trusts(current_user()):
        raise BadRequest("that list would lock you out", f"include {current_user()} in it")
    deletes = _what_it_deletes(machine, before, after, force)
    user = field.partition(":")[2]
    if key == "admins":
        shown = ", ".join(after.admins) or "unset"
    else:
        shown = show_value(key, after.in_force(user)[key])
        if not before.admins:
            become_first_admin(machine)
    outcome = f"{key}{f' for {user}' * bool(user)} is now {shown}"
    machine.registry.set_policy(field, value, outcome)
    in_force(machine, machine.registry.policy())  # this host remembers it from now on
    if key == "keep_history":
        migrate(machine.connection)  # so that all of the history is trimmed now
    return f"{outcome}; {deletes} is deleted" if deletes else outcome


def _what_it_deletes(machine: Machine, before: Policy, after: Policy, force: bool) -> str | None:
    """The history that a shorter `keep_history` deletes now, if any. It raises without `force`."""
    if not (keep := after.keep_history()) or keep >= (before.keep_history() or math.inf):
        return None
    begins, oldest = history_begins(machine.connection), machine.connection.now() - keep
    deleted = f"the history before {format_moment(oldest)}" if begins and begins < oldest else None
    if not force:
        what = deleted or f"the history as it becomes {show_value('keep_history', keep)} old"
        raise AdmitError(f"that would delete {what}, for good", "add --force to do it")
    return deleted
