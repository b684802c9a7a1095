"""What systemd does to a user's processes: at a logout, and as the host shuts down."""

import contextlib
import os
import pwd
import shlex
from collections.abc import Sequence
from pathlib import Path

from admit.errors import AdmitError
from admit.util.spawning import answer_of
from admit.util.text import Say

WARNING = (
    "this host ends your processes when you log out, submitted jobs too; run "
    "`loginctl enable-linger` before you submit, or ask an admin to run it for you"
)
CONTROL_GROUPS, SYSTEMD_IS_INIT = "/proc/self/cgroup", "/run/systemd/system"
_MANAGER = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
_OWN_SCOPE = "systemd-run", "--user", "--scope", "--quiet"


def way_out(warn: Say, may_turn_linger_on: bool = False) -> tuple[str, ...]:
    """The words to put before a command for it to outlive this login. It warns if none will do.

    A scope of its own helps only with linger. Without, it ends soon after the last logout.
    """
    if not _is_beneath_own_systemd() and not _ends_with_the_session():
        return ()
    user = str(os.geteuid())
    if may_turn_linger_on:  # logind lets users do that for themselves, unless an admin forbids it
        _answer("loginctl", "--no-ask-password", "enable-linger", user)
    lingers = _answer("loginctl", "show-user", user, "-p", "Linger") == "Linger=yes"
    if lingers and _answer(*_OWN_SCOPE, "true") is not None:
        return _OWN_SCOPE
    warn(f"warning: {WARNING}")
    return ()


def is_killed_at_logout(
    user: str, everyone: bool, only: Sequence[str], excluded: Sequence[str]
) -> bool:
    """The rule of logind.conf(5), for KillUserProcesses, KillOnlyUsers and KillExcludeUsers."""
    if user in (excluded or ["root"]):
        return False
    return user in only if only else everyone


def is_shutting_down() -> bool:
    """Whether systemd has begun to stop the host. It may reach this process last."""
    if not os.path.isdir(SYSTEMD_IS_INIT):
        return False
    state = _answer("systemctl", "show", "-p", "SystemState")
    return state == "SystemState=stopping"


def _is_beneath_own_systemd() -> bool:
    """True in a desktop's terminal, or under a tmux that puts its panes in scopes."""
    with contextlib.suppress(OSError):
        return f"/user@{os.geteuid()}.service/".encode() in Path(CONTROL_GROUPS).read_bytes()
    return False


def _ends_with_the_session() -> bool:
    if "XDG_SESSION_ID" not in os.environ:  # logind does not know of this login
        return False
    names = "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"
    with contextlib.suppress(KeyError, ValueError):  # no account, or no logind
        # A line for each, such as `b true` and `as 2 "ci" "guest"`.
        lines = (_answer("busctl", "get-property", *_MANAGER, *names) or "").splitlines()
        everyone, only, excluded = map(shlex.split, (*lines, "", "")[:3])
        user = pwd.getpwuid(os.geteuid()).pw_name
        return is_killed_at_logout(user, everyone == ["b", "true"], only[2:], excluded[2:])
    return False


def _answer(*words: str) -> str | None:
    with contextlib.suppress(AdmitError):
        return answer_of(*words, seconds=5)
    return None
