"""Having the user's own systemd run the units, now and after a reboot."""

import contextlib
import functools
import os
import socket
import time

from admit.errors import AdmitError
from admit.manage.setup.services import Service
from admit.manage.setup.units import unit_name
from admit.util.address import check_can_listen, reached_from_here
from admit.util.spawning import answer_of
from admit.util.text import Say
from admit.util.users import current_user

_START_SECONDS = 120.0
_call = functools.partial(answer_of, seconds=_START_SECONDS)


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
