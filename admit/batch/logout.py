"""Outliving a logout on hosts where systemd's logind ends all of a session's processes."""

import os
import subprocess

from admit.util.text import Say

WARNING = (
    "this host ends your processes when you log out, submitted jobs too; run "
    "`loginctl enable-linger` before you submit, or ask an admin to set KillUserProcesses=no"
)
_MANAGER = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
_OWN_SCOPE = "systemd-run", "--user", "--scope", "--quiet"


def way_out(warn: Say) -> tuple[str, ...]:
    """The words to put before a command for it to outlive this login. It warns if none will do.

    A scope of its own helps only with linger. Without, it ends soon after the last logout.
    """
    if "XDG_SESSION_ID" not in os.environ:  # logind does not know of this login
        return ()
    if _answer("busctl", "get-property", *_MANAGER, "KillUserProcesses") != "b true":
        return ()
    lingers = _answer("loginctl", "show-user", str(os.geteuid()), "-p", "Linger") == "Linger=yes"
    if lingers and _answer(*_OWN_SCOPE, "true") is not None:
        return _OWN_SCOPE
    warn(f"warning: {WARNING}")
    return ()


def _answer(*words: str) -> str | None:
    try:
        return subprocess.check_output(
            words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=5
        ).strip()
    except (OSError, subprocess.SubprocessError):
        return None
