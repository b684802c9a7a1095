"""Outliving a logout on hosts where systemd's logind ends all of a session's processes."""

import contextlib
import os

from admit.errors import AdmitError
from admit.util.spawning import answer_of
from admit.util.text import Say

WARNING = (
    "this host ends your processes when you log out, submitted jobs too; run "
    "`loginctl enable-linger` before you submit, or ask an admin to set KillUserProcesses=no"
)
_MANAGER = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
_OWN_SCOPE = "systemd-run", "--user", "--scope", "--quiet"


def way_out(warn: Say, may_turn_linger_on: bool = False) -> tuple[str, ...]:
    """The words to put before a command for it to outlive this login. It warns if none will do.

    A scope of its own helps only with linger. Without, it ends soon after the last logout.
    """
    if "XDG_SESSION_ID" not in os.environ:  # logind does not know of this login
        return ()
    if _answer("busctl", "get-property", *_MANAGER, "KillUserProcesses") != "b true":
        return ()
    user = str(os.geteuid())
    if may_turn_linger_on:  # logind lets users do that for themselves, unless an admin forbids it
        _answer("loginctl", "--no-ask-password", "enable-linger", user)
    lingers = _answer("loginctl", "show-user", user, "-p", "Linger") == "Linger=yes"
    if lingers and _answer(*_OWN_SCOPE, "true") is not None:
        return _OWN_SCOPE
    warn(f"warning: {WARNING}")
    return ()


def _answer(*words: str) -> str | None:
    with contextlib.suppress(AdmitError):
        return answer_of(*words, seconds=5)
    return None
