"""Who may end other people's work, drain devices and change policy."""

import contextlib

from admit.errors import AdmitError, StoreDown
from admit.machine.machine import Machine
from admit.model.policy import Policy
from admit.util.users import current_user


def read_policy(machine: Machine) -> Policy:
    """With no Redis, or during an outage, there are no rules."""
    if machine.namespace:
        with contextlib.suppress(StoreDown):
            return machine.registry.policy()
    return Policy()


def require_right_to_end(machine: Machine, what: str, owner: str, force: bool) -> None:
    if owner != current_user():
        if not force:
            raise AdmitError(f"{what} is {owner}'s; add --force to end it anyway")
        require_admin(machine, "end other people's work")


def require_admin(machine: Machine, action: str) -> None:
    policy = read_policy(machine)
    if not policy.is_admin(current_user()):
        raise AdmitError(f"only the admins may {action}; ask {', '.join(policy.admins)}")
