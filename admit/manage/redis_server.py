"""`admit server`: a Redis of one's own, configured so that it never drops a lease."""

import contextlib
import fcntl
import functools
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from admit.errors import AdmitError, BadRequest, StoreDown, StoreError
from admit.manage.old_passwords import read_old_passwords
from admit.settings import Settings, as_variables, settings_in, user_config
from admit.store.connection import OLDEST_REDIS, Connection
from admit.store.registry import Registry
from admit.util import spawning
from admit.util.address import (
    EVERY_INTERFACE,
    LOOPBACK,
    Address,
    check_can_listen,
    parse_address,
    reached_from_elsewhere,
    reached_from_here,
)
from admit.util.config_lines import set_values
from admit.util.files import os_error_as, read_small_text, write_private
from admit.util.programs import PASSWORD_TIMER, python_command
from admit.util.users import current_user

DEFAULT_PORT = 19379
_START_SECONDS = 60.0
_RULES = Path(__file__).parents[1] / "store/users.rules"
_EVERY_ADDRESS = ("0.0.0.0", "::")
# Redis refuses to start under a locale that is not installed, as one forwarded by ssh may be.
_PLAIN_LOCALE = {"LC_ALL": "C"}


def parse_listen(text: str) -> Address:
    if not (address := parse_address(text, DEFAULT_PORT)).port:
        raise BadRequest("the pool's URL needs a fixed port", f"give one, like {DEFAULT_PORT}")
    return address


class Server:
    """This user's own Redis on this machine, with its files under `state_dir`.

    Its password and address are kept, so that starting it again changes no one's URL.
    """

    def __init__(self, settings: Settings, address: Address | None = None) -> None:
        self.folder = self.folder_for(settings)
        self.log = self.folder / "redis.log"
        self._config = self.folder / "redis.conf"
        text = read_small_text(self._config) or ""
        earlier = dict(re.findall(r"^(user operator on|\w+) >?(\S+)", text, re.M))
        self._settings = settings
        self._operators_password = earlier.get("user operator on")
        self.password = earlier.get("requirepass") or secrets.token_hex(24)
        last = Address(earlier.get("bind", LOOPBACK), int(earlier.get("port", DEFAULT_PORT)))
        self.address = address or last
        self.is_configured = bool(earlier)
        self.has_operator = bool(self._operators_password)

    @staticmethod
    def folder_for(settings: Settings) -> Path:
        # A home folder may be shared between machines.
        return settings.state_dir / f"server-{quote(os.uname().nodename, safe='')}"

    @functools.cached_property
    def url(self) -> str:
        everywhere = self.address.host in _EVERY_ADDRESS
        return self._url(_name_for_others() if everywhere else self.address.host)

    def made(self, url: str) -> bool:
        """Whether the URL is one that this server has given out."""
        old = (one.password for one in read_old_passwords(self.folder))
        return any(password in url for password in (self.password, *old))

    def configure(self) -> None:
        """Save the password and the address for the next start."""
        self._operators_password = self._operators_password or secrets.token_hex(24)
        write_private(self._config, self._configuration())

    def start(self, detach: bool) -> "subprocess.Popen[bytes]":
        """Start it, and return once it answers."""
        program = find_redis()
        if (lock := self._lock()) is None:
            raise AdmitError("your server is running already", "`admit server --stop` ends it")
        try:
            check_can_listen(self.address, "give another with --listen")
            self.configure()
            with self.log.open("wb") as log:
                process = subprocess.Popen(
                    [program, str(self._config)],
                    cwd=self.folder,
                    env=os.environ | _PLAIN_LOCALE,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=detach,
                )
        finally:
            os.close(lock)
        try:
            self._wait_until_ready(process)
            self._set_up_pool()
            if detach and any(one.until for one in read_old_passwords(self.folder)):
                self.start_password_timer()
        except BaseException:
            stop_process(process)
            raise
        return process

    def start_password_timer(self) -> None:
        """Leave a process that ends the old passwords on time, and then exits."""
        variables = as_variables(replace(self._settings, redis_url=None))
        spawning.detach(python_command(PASSWORD_TIMER), env=os.environ | variables)

    def stop(self) -> bool:
        """Stop one that runs in the background, and say whether there was one."""
        if not self.is_running():
            return False
        with contextlib.suppress(StoreDown):  # it closes the connection instead of answering
            self.connect().call("SHUTDOWN")
        deadline = time.monotonic() + _START_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise AdmitError("Redis has not stopped", f"see {self.log}")
            time.sleep(0.02)
        return True

    def save_url(self) -> bool:
        """Put the URL in the user's config. Another URL is kept as a comment, and True returned."""
        is_own = self.made(settings_in(user_config()).get("redis_url", ""))
        values = {"redis_url": self.url, "invited_by": None}
        return set_values(user_config(), values, ["invited_by", *["redis_url"] * is_own])

    def who_is_admin(self) -> str:
        with contextlib.closing(self.connect()) as connection:
            admins = Registry(connection).policy().admins or [current_user()]
        return (
            f"the pool's admins, who alone may set rules, drain and end others' work, are "
            f"{', '.join(admins)}; `admit policy set admins` changes that"
        )

    def connect(self) -> Connection:
        """As the operator, if the server's settings have one. Else its one user has every right."""
        login = self._operators_password and f"operator:{self._operators_password}"
        return Connection(
            self._url(reached_from_here(self.address).host, login), self._settings.namespace
        )

    def is_running(self) -> bool:
        if (lock := self._lock()) is not None:
            os.close(lock)
        return lock is None

    def _url(self, host: str, login: str | None = None) -> str:
        return f"redis://{login or f':{self.password}'}@{Address(host, self.address.port)}/0"

    def _configuration(self) -> str:
        old = [one for one in read_old_passwords(self.folder) if one.works_at(time.time())]
        rules = "".join(f" >{one.password}" for one in old)
        both = f"user default on >{self.password}{rules} ~* &* +@all\n" if old else ""
        return (
            "# Written by `admit server` at each start.\n"
            f"bind {self.address.host}\n"
            f"port {self.address.port}\n"
            f"requirepass {self.password}\n"
            f"user operator on >{self._operators_password} ~* &* +@all\n"
            f"{both}"
            "appendonly yes\n"
            "appendfsync everysec\n"
            'save ""\n'
            "maxmemory-policy noeviction\n"
            "maxclients 50000\n"
        )

    def _lock(self) -> int | None:
        """Lock the server's folder, or return None. Redis inherits the lock, so only one runs."""
        with os_error_as(AdmitError, f"can't use {self.folder}", "set state_dir"):
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            descriptor = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def _set_up_pool(self) -> None:
        """Leave the pool's URL only the rights that admit needs, and see that it has an admin.

        The rights are cut only now, since Redis 7 replays its append-only file with them.
        """
        rules = re.search(r"^user admit on (.*?)\n\n", _RULES.read_text(), re.M | re.S)
        assert rules
        with contextlib.closing(self.connect()) as connection:
            connection.call("ACL", "SETUSER", "default", "resetkeys", *rules[1].split())
            Registry(connection).claim_admins()

    def _wait_until_ready(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _START_SECONDS
        with contextlib.closing(self.connect()) as connection:
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(StoreError):
                    connection.call("PING")
                    return
                time.sleep(0.02)
        raise AdmitError("Redis did not start", f"see {self.log}")


def stop_process(process: "subprocess.Popen[bytes]") -> None:
    process.send_signal(signal.SIGTERM)
    try:
        process.wait(_START_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _name_for_others() -> str:
    """A name or address of this machine that is not `localhost`, for a URL that others copy."""
    if found := reached_from_elsewhere(Address(EVERY_INTERFACE, 0)):
        return found.host
    raise AdmitError("this machine has no name or address for others", "give one with --listen")


def find_redis() -> str:
    fix = "without root, `conda install -c conda-forge redis-server` provides one"
    if not (program := find_program("redis-server", "valkey-server")):
        raise AdmitError("no redis-server or valkey-server on PATH", fix)
    command, environment = [program, "--version"], os.environ | _PLAIN_LOCALE
    said = subprocess.run(command, env=environment, capture_output=True, check=False).stdout
    version = re.search(rb"v=([0-9]+)\.([0-9]+)", said)
    if version and (found := tuple(map(int, version.groups()))) < OLDEST_REDIS:
        cause = f"{program} is version {found[0]}.{found[1]}, and admit needs 6.2 or later"
        raise AdmitError(cause, fix)
    return program


def find_program(*names: str) -> str | None:
    # Beside the interpreter too, for a conda environment that has not been activated.
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    for name in names:
        if program := shutil.which(name, path=path):
            return os.path.abspath(program)
    return None
