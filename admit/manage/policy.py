"""`admit policy set` and `admit policy unset`, and making a pool's first admin."""

import math

from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.machine.permissions import not_an_admin
from admit.machine.rules import in_force
from admit.manage.drain_commands import find_host
from admit.model.policy import PREEMPTIBLE_ONLY, STORED_FORM, Policy, parse_field, show_value
from admit.store.history import history_begins, migrate
from admit.util.host_names import is_host
from admit.util.moments import format_moment
from admit.util.parsing import named, parse_label
from admit.util.users import current_user, known_name


def become_first_admin(machine: Machine) -> None:
    """Make this user the admin of a pool that has none, and tell them."""
    if machine.registry.claim_admins():
        machine.say(
            f"{current_user()} is now the pool's admin, who alone may change its rules, drain, and "
            f"end others' work; add more with `admit policy set admins {current_user()},NAME`"
        )


def change_policy(
    machine: Machine,
    typed_key: str,
    typed: str | None,
    user: str | None,
    force: bool = False,
    host: str | None = None,
) -> str:
    """Set a rule, or with no value unset it. Returns a sentence on what is now in force."""
    key, field = parse_field(typed_key, user, host)
    value = None if typed is None else named(key, STORED_FORM[key], typed)
    if key == "owners" and value:
        value = ",".join(dict.fromkeys(named(key, known_name, name) for name in value.split(",")))
    before = machine.registry.policy()
    if not before.trusts(current_user()):
        raise not_an_admin(before, "change policy")
    others = {name: old for name, old in before.values.items() if name != field}
    after = Policy(others | ({field: value} if value else {}))
    if not after.trusts(current_user()):
        raise BadRequest("that list would lock you out", f"include {current_user()} in it")
    deletes = _what_it_deletes(machine, before, after, force)
    if key == "guests" and value and not after.on(host or "").owners:
        raise BadRequest(f"{host} has no owners, so it has no guests", "set its owners first")
    user = "" if host else field.partition(":")[2]
    if key == "admins":
        outcome = f"admins is now {', '.join(after.admins) or 'unset'}"
    elif host:
        outcome = _whose(after.on(host))
    else:
        shown = show_value(key, after.in_force(user)[key])
        outcome = f"{key}{f' for {user}' * bool(user)} is now {shown}"
    if key != "admins" and not before.admins:
        become_first_admin(machine)
    machine.registry.set_policy(field, value, outcome)
    in_force(machine, machine.registry.policy())  # this host remembers it from now on
    if key == "keep_history":
        migrate(machine.connection)  # so that all of the history is trimmed now
    return f"{outcome}; {deletes} is deleted" if deletes else outcome


def host_meant(machine: Machine, typed: str) -> str:
    """The host that `--host` names, as the rules have it. It may have left the pool."""
    name = named("--host", parse_label, typed)
    if not name:
        raise BadRequest("--host is empty", "name a machine")
    ruled = (host for host in machine.registry.policy().hosts if is_host(name, host))
    return next(ruled, None) or find_host(machine, name).rpartition("@")[2]


def _whose(policy: Policy) -> str:
    if not policy.owners:
        return f"{policy.host} is now everyone's"
    others = "only preemptible work" if policy.guests == PREEMPTIBLE_ONLY else "nothing"
    return f"{policy.host} now belongs to {', '.join(policy.owners)}; others may run {others} there"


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
