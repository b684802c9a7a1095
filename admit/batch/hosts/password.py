"""Giving the new password of `admit server` to its user's account on other hosts.

It goes by SSH and never through Redis, where whoever has the old password could read it.
"""

import sys
from collections.abc import Callable, Sequence

from admit.batch.hosts import ssh
from admit.errors import AdmitError
from admit.manage.new_password import take_password
from admit.manage.old_passwords import read_old_passwords
from admit.manage.redis_server import Server
from admit.settings import Settings
from admit.util import records

_LOGIN_SECONDS = 20.0


def send_password(settings: Settings, hosts: Sequence[str]) -> dict[str, AdmitError]:
    """Give it to this host, and then to these. Returns the failures, by host."""
    server = Server(settings)
    old = [one.password for one in read_old_passwords(server.folder)]

    def send(host: str) -> None:
        with ssh.Call(settings, host, login_seconds=_LOGIN_SECONDS, command="_password") as call:
            call.ask("take", password=server.password, old=old)

    failures: dict[str, AdmitError] = {}
    try:
        take_password(settings, server.password, old)
    except AdmitError as error:
        failures[settings.host] = ssh.Refusal(settings.host, error.cause, error.fix)
    others = [host for host in hosts if host.casefold() != settings.host.casefold()]
    results = zip(others, ssh.on_each(send, others), strict=True)
    return failures | {host: result for host, result in results if result}


def serve(read_settings: Callable[[], Settings]) -> None:
    """The far end of `send_password`."""
    try:
        question = records.loads(sys.stdin.buffer.readline(ssh.MAX_LINE_BYTES))
        password, old = str(question["password"]), list(map(str, question["old"]))
    except (ValueError, KeyError, TypeError):
        raise AdmitError("that is no password", "use `admit server --new-password`") from None
    try:
        take_password(read_settings(), password, old)
        ssh.reply({})
    except AdmitError as error:
        ssh.reply(ssh.refusal(error))
