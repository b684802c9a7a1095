"""Having the user's own systemd run the units, now and after a reboot."""

import contextlib
import functools
import http.client
import os
import time
from http import HTTPStatus

from admit.errors import AdmitError
from admit.manage.setup.services import Service
from admit.manage.setup.units import unit_name
from admit.util.address import check_can_listen, reached_from_here
from admit.util.spawning import answer_of
from admit.util.text import Say
from admit.util.users import current_user

_START_SECONDS = 120.0
_call = functools.partial(answer_of, seconds=_START_SECONDS)


def require_running() -> None:
    """Have the user's systemd read the units anew, or raise if it does not answer."""
    try:
        _call("systemctl", "--user", "daemon-reload")
    except AdmitError as error:
        raise AdmitError(
            f"nothing is started, since your systemd does not answer ({error.cause})",
            "log in here by ssh, not su or sudo; with no systemd, "
            "`admit setup` prints the commands to run yourself",
        ) from None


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


def stop(service: Service) -> None:
    _call("systemctl", "--user", "stop", unit_name(service.name))


def start(service: Service) -> None:
    """Start a stopped service, and return once it answers."""
    check_can_listen(service.address, f"free it, or add --listen {service.name}=HOST:PORT")
    _call("systemctl", "--user", "start", unit_name(service.name))
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(service):
        if not _is_active(service):
            raise _failure(service, "did not start")
        if time.monotonic() > deadline:
            raise _failure(service, f"runs, but is not ready after {_START_SECONDS:.0f} s")
        time.sleep(0.1)


def check_still_runs(service: Service) -> None:
    if not (_is_active(service) and _answers(service)):
        raise _failure(service, "stopped just after it started")


def _answers(service: Service) -> bool:
    """An open port is not enough: Prometheus opens its own before it reads its rules and data."""
    connection = http.client.HTTPConnection(*reached_from_here(service.address), timeout=5)
    try:
        with contextlib.closing(connection):
            connection.connect()
            if not service.ready_path:
                return True
            connection.request("GET", service.ready_path)
            return connection.getresponse().status != HTTPStatus.SERVICE_UNAVAILABLE
    except (OSError, http.client.HTTPException):
        return False


def _is_active(service: Service) -> bool:
    state = _call("systemctl", "--user", "show", "-p", "ActiveState", unit_name(service.name))
    return state == "ActiveState=active"


def _failure(service: Service, what: str) -> AdmitError:
    fix = f"see `journalctl --user-unit {unit_name(service.name)}`"
    return AdmitError(f"{service.name} {what}", fix)
