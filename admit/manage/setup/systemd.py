"""Having the user's own systemd run the units, now and after a reboot."""

import contextlib
import os
import socket
import subprocess
import time

from admit.errors import AdmitError
from admit.manage.setup.services import Service
from admit.manage.setup.units import unit_name
from admit.util.address import check_can_listen, reached_from_here
from admit.util.text import Say
from admit.util.users import current_user

_START_SECONDS = 120.0


def keep_lingering(say: Say) -> None:
    """Have the user's systemd start at boot, and go on after the last logout."""
    user = str(os.geteuid())
    try:
        _call("loginctl", "--no-ask-password", "enable-linger", user)
    except AdmitError as refusal:
        with contextlib.suppress(AdmitError):
            if _call("loginctl", "show-user", user, "-p", "Linger") == "Linger=yes":
                return  # an admin has done it
        say(
            f"warning: can't turn lingering on ({refusal.cause}), so the units run only while you "
            f"are logged in; ask an admin to run `loginctl enable-linger {current_user()}`"
        )


def load_units() -> None:
    _call("systemctl", "--user", "daemon-reload")


def stop(service: Service) -> None:
    _call("systemctl", "--user", "stop", unit_name(service.name))


def start(service: Service) -> None:
    """Start a stopped service, and return once it listens."""
    unit = unit_name(service.name)
    check_can_listen(service.address, f"free it, or add --listen {service.name}=HOST:PORT")
    _call("systemctl", "--user", "start", unit)
    deadline = time.monotonic() + _START_SECONDS
    while _is_active(unit) and time.monotonic() < deadline:
        try:
            socket.create_connection(reached_from_here(service.address), timeout=1).close()
            return
        except OSError:
            time.sleep(0.1)
    raise AdmitError(f"{service.name} did not start", f"see `journalctl --user-unit {unit}`")


def _is_active(unit: str) -> bool:
    return _call("systemctl", "--user", "show", "-p", "ActiveState", unit) == "ActiveState=active"


def _call(*words: str) -> str:
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_START_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise AdmitError(f"there is no {words[0]}") from None
    except subprocess.TimeoutExpired:
        raise AdmitError(f"{words[0]} does not answer") from None
    if done.returncode:
        raise AdmitError(f"{words[0]}: {' '.join(done.stderr.split())[:200]}")
    return done.stdout.strip()
