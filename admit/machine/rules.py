"""Which rules are in force on this host: its pool's as Redis has them, or else as last seen.

A host belongs to the oldest pool that has shown it any rules. So a user's own Redis, or a second
namespace, lifts none of them.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from admit.errors import ConfigError, StoreDown
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.policy import Policy


def read_policy(machine: Machine, heard: Policy | None = None) -> Policy:
    """The rules in force, by Redis if that answers.

    `heard` is what another host has just read there. If this one remembers the same, it won't ask.
    """
    if machine.has_redis and not (heard and machine.rules.are_current(heard)):
        with contextlib.suppress(StoreDown):
            return in_force(machine, machine.registry.policy())
    return machine.rules.latest().policy


def in_force(machine: Machine, own: Policy) -> Policy:
    """The rules, given those in this process's Redis. The host remembers them if they are its."""
    known = machine.rules.latest()
    is_guest = bool(known.values) and not known.is_of(machine.pool, own)
    if is_guest and own.values:
        is_guest = machine.pool_founded_at > known.founded_at
    machine.is_guest = is_guest
    if is_guest:
        return own.under(known.policy)
    if not machine.rules.are_current(own):
        with contextlib.suppress(ConfigError):
            _ = machine.folder  # this makes it, if need be
        machine.rules.remember(machine.pool, machine.pool_founded_at, own)
    return known.here(own)


def with_use_here(policy: Policy, unseen: Sequence[Claim]) -> Policy:
    """The policy, with these leases of the host counted in the quotas, since Redis lacks them."""
    if not policy.values or not unseen:
        return policy
    usage = dict(policy.usage)
    for claim in unseen:
        if claim.holds_lease and claim.is_charged:
            usage[claim.user] = usage.get(claim.user, 0.0) + claim.weight
    return replace(policy, usage=usage)
