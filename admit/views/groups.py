"""The one Unix group under which a report puts a user's hours."""

import pwd
from collections.abc import Collection, Mapping

from admit.model.policy import Policy
from admit.util.users import group_names

# Below this are the system's groups, such as `sudo`, `users` and `docker`.
_FIRST_ORDINARY_GID = 1000
_NOGROUP = 65534


def owning_groups(policy: Policy) -> set[str]:
    """The groups that own some host."""
    owners = (name for host in policy.hosts for name in policy.on(host).owners)
    return {name[1:] for name in owners if name.startswith("@")}


def group_of(user: str, owning: Collection[str]) -> str:
    """By this host's accounts as they are now. Empty for a user that it does not know."""
    try:
        primary = pwd.getpwnam(user).pw_gid
    except (KeyError, ValueError):
        return ""
    return choose_group(user, primary, group_names(user, primary), owning)


def choose_group(user: str, primary: int, names: Mapping[int, str], owning: Collection[str]) -> str:
    """Of a user's groups by gid: those that own a host, or else the primary, or else the others.

    Several are joined by `+`, since to choose one would credit it with another's hours.
    """
    shared = {
        gid: name
        for gid, name in names.items()
        if name != user and gid >= _FIRST_ORDINARY_GID and gid != _NOGROUP
    }
    owners = [name for name in names.values() if name in owning]
    chosen = owners or ([shared[primary]] if primary in shared else shared.values())
    return "+".join(sorted(set(chosen)))
