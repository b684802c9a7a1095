"""Ending the old password of `admit server` on time, since Redis has no expiry for one.

An `admit server` in the foreground does so on a thread. Otherwise this program does, and exits.
"""

import contextlib
import time
from typing import NoReturn

from admit.errors import AdmitError
from admit.manage.new_password import end_overdue_passwords
from admit.manage.redis_server import Server
from admit.settings import Settings, load_settings

_EVERY = 1.0


def watch(settings: Settings) -> NoReturn:
    while True:
        with contextlib.suppress(AdmitError, OSError):
            end_overdue_passwords(settings)
        time.sleep(_EVERY)


def main() -> None:
    settings = load_settings()
    server = Server(settings)
    connection = server.connect()  # it loads all that it needs now, before any upgrade
    while True:
        with contextlib.suppress(AdmitError, OSError):
            if not end_overdue_passwords(settings):
                return
        try:
            connection.call("PING")
        except AdmitError:
            with contextlib.suppress(AdmitError):
                if not server.is_running():
                    return  # its next start brings another timer
        time.sleep(_EVERY)
