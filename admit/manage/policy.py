"""`admit policy set` and `admit policy unset`."""

from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.machine.permissions import require_admin
from admit.model.policy import STORED_FORM, Policy, parse_field, show_value
from admit.store.history import fill_archive, history_begins
from admit.util.moments import format_moment
from admit.util.parsing import named
from admit.util.users import current_user


def change_policy(machine: Machine, typed_key: str, typed: str | None, user: str | None) -> str:
    """Set a rule, or with no value unset it. Returns a sentence on what is now in force."""
    key, field = parse_field(typed_key, user)
    value = None if typed is None else named(key, STORED_FORM[key], typed)
    before = machine.registry.policy()
    require_admin(machine, "change policy")
    others = {name: old for name, old in before.values.items() if name != field}
    after = Policy(others | ({field: value} if value else {}))
    if not after.is_admin(current_user()):
        raise BadRequest("that list would lock you out", f"include {current_user()} in it")
    user = field.partition(":")[2]
    if key == "admins":
        shown = ", ".join(after.admins) or "anyone"
    else:
        shown = show_value(key, after.in_force(user)[key])
    outcome = f"{key}{f' for {user}' * bool(user)} is now {shown}"
    if key != "keep_history":
        machine.registry.set_policy(field, value, outcome)
        return outcome
    begins, now = history_begins(machine.connection), machine.connection.now()
    machine.registry.set_policy(field, value, outcome)
    fill_archive(machine.connection)
    if begins and begins < (oldest := now - (after.keep_history() or now)):
        return f"{outcome}; the history before {format_moment(oldest)} is deleted"
    return outcome
