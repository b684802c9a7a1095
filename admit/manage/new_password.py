"""Changing the password of a running `admit server`, with an overlap in which both work."""

import contextlib
import fcntl
import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from admit.errors import AdmitError, ConfigError
from admit.manage import inviting
from admit.manage.exporter_password import derived_from, login_token
from admit.manage.old_passwords import OldPassword, read_old_passwords, write_old_passwords
from admit.manage.redis_server import Server
from admit.manage.setup.choices import Choices
from admit.manage.setup.monitoring import EXPORTER_PASSWORD
from admit.settings import SYSTEM_CONFIG, Settings, settings_in, user_config
from admit.store.connection import Connection
from admit.store.exporter_logins import accept_logins
from admit.store.url import RedisUrl, digest_of, parse_url
from admit.util.config_lines import set_values
from admit.util.files import append_privately, read_small_text, write_private


def running_server(settings: Settings) -> Server:
    server = Server(settings)
    if not server.is_configured:
        raise AdmitError(
            "you have no `admit server` on this machine",
            "run this where it is, as its user; for a deployed Redis, see `deploy/make-secrets -h`",
        )
    if not server.is_running():
        raise AdmitError("your server is not running", "start it with `admit server --detach`")
    if not server.has_operator:
        fix = "run `admit server --stop`, and start it again"
        raise AdmitError("an earlier release started your server", fix)
    return server


def change_password(settings: Settings, until: float) -> None:
    """Give Redis a new password, and let the present one work until then."""
    with _changing(settings) as (server, connection):
        password = secrets.token_hex(24)
        # Redis is told first. Were this killed now, it would have one that nobody knows.
        connection.call("ACL", "SETUSER", "default", _rule_for(password))
        old = [*read_old_passwords(server.folder), OldPassword(server.password, until)]
        write_old_passwords(server.folder, old)
        server.password = password
        server.configure()
        server.start_password_timer()
        _tell_exporters(server, connection)


def end_overlap(settings: Settings, at: float) -> None:
    """Let no old password work after this time. If that has come, close their connections."""
    with _changing(settings) as (server, connection):
        old = read_old_passwords(server.folder)
        old = [replace(one, until=at) if one.works_at(at) else one for one in old]
        write_old_passwords(server.folder, old)
        if at <= time.time():
            _refuse_overdue(server, connection)
        _tell_exporters(server, connection)


def end_overdue_passwords(settings: Settings) -> bool:
    """End each old password whose time is up, and return whether any still works."""
    old, now = read_old_passwords(Server.folder_for(settings)), time.time()
    if any(one.is_overdue(now) for one in old):
        with _changing(settings) as (server, connection):
            _refuse_overdue(server, connection)
            _tell_exporters(server, connection)
    return any(one.works_at(now) for one in old)


def take_password(settings: Settings, password: str, old: Collection[str]) -> None:
    """Put the new password wherever this user has an old one on this host.

    That is their config file, their invitation, and the file from which Prometheus reads the
    exporters' password. It raises if this host is left with an old one.
    """
    own, system = _url_in(user_config()), _url_in(SYSTEM_CONFIG)
    if own and own.login_password in old:
        set_values(user_config(), {"redis_url": own.with_password(password)}, ["redis_url"])
    path = Choices.of(settings, None, None, {}, None).folder / EXPORTER_PASSWORD
    if (read_small_text(path) or "").strip() in map(derived_from, old):
        write_private(path, derived_from(password))
    inviting.replace_password(settings, password, old)
    if system and system.login_password in old:
        fix = "give `deploy/install-host` your config file with --config"
        raise ConfigError(f"{SYSTEM_CONFIG} has the old password", fix)
    if not any(url and url.login_password in (password, *old) for url in (own, system)):
        raise ConfigError(f"{user_config()} does not have this pool's URL")


def _url_in(path: Path) -> RedisUrl | None:
    return parse_url(url) if (url := settings_in(path).get("redis_url")) else None


@contextlib.contextmanager
def _changing(settings: Settings) -> Iterator[tuple[Server, Connection]]:
    """The server as it is now, and its operator's connection, for one change at a time."""
    with append_privately(Server.folder_for(settings) / "password.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = Server(settings)
        with contextlib.closing(server.connect()) as connection:
            yield server, connection


def _refuse_overdue(server: Server, connection: Connection) -> None:
    now, old = time.time(), read_old_passwords(server.folder)
    working = [server.password, *(one.password for one in old if one.works_at(now))]
    connection.call("ACL", "SETUSER", "default", "resetpass", *map(_rule_for, working))
    # Redis can't tell by which password a client came in. Those with the new one connect again.
    connection.call("CLIENT KILL", "USER", "default")
    server.configure()
    ended = [one if one.works_at(now) else replace(one, until=None) for one in old]
    write_old_passwords(server.folder, ended)


def _tell_exporters(server: Server, connection: Connection) -> None:
    now = time.time()
    old = [one for one in read_old_passwords(server.folder) if one.works_at(now)]
    passwords = server.password, *(one.password for one in old)
    tokens = (login_token(derived_from(password).encode()) for password in passwords)
    accept_logins(connection, tokens, max((one.until or now for one in old), default=now) - now)


def _rule_for(password: str) -> str:
    """By its digest, since Redis repeats a rule in an error."""
    return f"#{digest_of(password)}"
