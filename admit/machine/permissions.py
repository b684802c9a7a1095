"""Who may end other people's work, drain devices and change policy."""

import contextlib
import os

from admit.errors import AdmitError, StoreDown, StoreError
from admit.machine.machine import Machine
from admit.model.policy import Policy
from admit.util.users import current_user, user_name


class Cancellations:
    """Finds out who has asked, through the claim folder, for a claim of this process to end.

    Anyone can leave such a request, but only the claim's own user, root and the pool's admins
    count. It remembers the admins, so that an outage of Redis does not make everyone one.
    """

    def __init__(self, machine: Machine, policy: Policy | None = None) -> None:
        self._machine, self._policy = machine, policy or Policy()

    def asked_by(self, claim_id: str) -> str | None:
        """The name of a user who has asked and has the right, if there is one."""
        for uid in self._machine.folder.cancellers(claim_id):
            if uid in (0, os.geteuid()) or self._is_admin(user_name(uid)):
                return user_name(uid)
        return None

    def _is_admin(self, user: str) -> bool:
        if self._machine.has_redis:
            with contextlib.suppress(StoreError):
                self._policy = self._machine.registry.policy()
        return self._policy.is_admin(user)


def read_policy(machine: Machine) -> Policy:
    """The pool's rules. With no Redis, or during an outage, there are none."""
    if machine.has_redis:
        with contextlib.suppress(StoreDown):
            return machine.registry.policy()
    return Policy()


def require_right_to_end(machine: Machine, what: str, owner: str, force: bool) -> None:
    if owner != current_user():
        if not force:
            raise AdmitError(f"{what} is {owner}'s", "add --force to end it anyway")
        require_admin(machine, "end other people's work")


def require_admin(machine: Machine, action: str) -> None:
    policy = read_policy(machine)
    if not policy.is_admin(current_user()):
        raise AdmitError(f"only the admins may {action}", f"ask {', '.join(policy.admins)}")
