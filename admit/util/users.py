"""Users' names, as claims and reports show them."""

import functools
import os
import pwd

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
