"""Users' names, as claims and reports show them, and their Unix groups."""

import contextlib
import functools
import grp
import os
import pwd
import time
from collections.abc import Sequence

from admit.errors import BadRequest
from admit.util.text import quoted

SIMULATED_USER = "ADMIT_SIMULATE_USER"


@functools.lru_cache(maxsize=1024)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # common in containers
        return str(uid)


def simulated_user() -> str | None:
    """The user that this process plays. On simulated GPUs one account may play several."""
    return os.environ.get(SIMULATED_USER) if os.environ.get("ADMIT_SIMULATE") else None


def current_user() -> str:
    return simulated_user() or user_name(os.geteuid())


def is_among(user: str, names: Sequence[str]) -> bool:
    """Whether a user is one of these users, or in one of these Unix groups, written `@name`."""
    groups = {name[1:] for name in names if name.startswith("@")}
    minute = int(time.monotonic() // 60)
    return user in names or bool(groups and not groups.isdisjoint(_groups_of(user, minute)))


@functools.lru_cache(maxsize=64)
def _groups_of(user: str, minute: int) -> set[str]:
    """`minute` makes the cache expire: a directory server is slow, and a runner lives for weeks."""
    with contextlib.suppress(KeyError, OSError):
        return set(group_names(user, pwd.getpwnam(user).pw_gid).values())
    return set()


def group_names(user: str, primary_gid: int) -> dict[int, str]:
    """By gid, those of a user's groups that have a name."""
    names = {}
    for gid in os.getgrouplist(user, primary_gid):
        with contextlib.suppress(KeyError):
            names[gid] = grp.getgrgid(gid).gr_name
    return names


def known_name(typed: str) -> str:
    """A user's name, or a group's with its `@`, as this host spells it. Else BadRequest."""
    is_group = typed.startswith("@")
    for name in typed, typed.lower():
        with contextlib.suppress(KeyError, ValueError):
            return f"@{grp.getgrnam(name[1:]).gr_name}" if is_group else pwd.getpwnam(name).pw_name
    if typed.isascii() and typed.isdigit() and len(typed) < 10:
        return user_name(int(typed))  # in a container, a user may have only a number
    if not is_group and simulated_user():
        return typed
    if is_group:
        raise BadRequest(
            f"there is no group {quoted(typed[1:])}", "`id NAME` lists a user's groups"
        )
    with contextlib.suppress(KeyError, ValueError):
        raise BadRequest(f"{quoted(typed)} is a group", f"write @{grp.getgrnam(typed).gr_name}")
    raise BadRequest(f"there is no user {quoted(typed)}", "give the name that they log in with")
