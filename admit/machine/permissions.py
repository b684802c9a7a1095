"""Who may end other people's work, drain devices and change policy."""

import contextlib
import os

from admit.errors import AdmitError, StoreError
from admit.machine.machine import Machine
from admit.machine.rules import read_policy
from admit.model.policy import Policy
from admit.util.users import current_user, user_name


class Cancellations:
    """Finds out who has asked, through the claim folder, for a claim of this process to end.

    Anyone can leave such a request, but only the claim's own user, root and the admins count.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def asked_by(self, claim_id: str) -> str | None:
        """The name of a user who has asked and has the right, if there is one."""
        for uid in self._machine.folder.cancellers(claim_id):
            if uid in (0, os.geteuid()) or self._policy().is_admin(user_name(uid)):
                return user_name(uid)
        return None

    def _policy(self) -> Policy:
        with contextlib.suppress(StoreError):  # a changed password, for one
            return read_policy(self._machine)
        return self._machine.rules.latest().policy


def require_right_to_end(machine: Machine, what: str, owner: str, force: bool) -> None:
    if owner != current_user():
        if not force:
            raise AdmitError(f"{what} is {owner}'s", "add --force to end it anyway")
        require_admin(machine, "end other people's work")


def require_admin(machine: Machine, action: str) -> None:
    """For what costs someone else their work. Where no admins are set, only root may."""
    policy = read_policy(machine)
    if not policy.is_admin(current_user()):
        raise not_an_admin(policy, action)


def require_admin_if_any(machine: Machine, action: str) -> None:
    """For what ends nobody's work. Where no admins are set, anyone may."""
    policy = read_policy(machine)
    if not policy.trusts(current_user()):
        raise not_an_admin(policy, action)


def not_an_admin(policy: Policy, action: str) -> AdmitError:
    fix = f"ask {', '.join(policy.admins)}"
    if not policy.admins:
        fix = "none are set, so ask its owner or root, or name some by `admit policy set admins`"
    return AdmitError(f"only the admins may {action}", fix)
