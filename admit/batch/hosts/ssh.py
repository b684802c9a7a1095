"""Calling admit on another host, through the user's own OpenSSH.

The command is fixed, and all else goes as JSON on stdin: no login shell can then mangle it, and
`ps` can't show it. `remote.py` is the far end.
"""

import contextlib
import itertools
import math
import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import admit
from admit.batch.hosts.logins import RollCall, Turns, is_direct
from admit.errors import AdmitError, ConfigError
from admit.model.job import FORMAT, MAX_HOSTS
from admit.settings import Settings, is_host_name
from admit.util import records
from admit.util.programs import ADMIT, python_command
from admit.util.spawning import spawn
from admit.util.text import quoted

REPLY = b"admit-reply "
"""Each reply's line begins so, since the account's start-up files may print first."""
REPLY_SECONDS = 90.0
OFFER_LOGIN_SECONDS = 30.0
"""A host that is offered a job declines it if it takes longer to answer."""
MAX_LINE_BYTES = 128 << 20
_MOST_LOGINS = 6
"""For one call, since other commands may be crowding the same sshd."""
_DROPPED = re.compile(r"(kex|ssh)_exchange_identification|Connection (closed|reset) by")
_REFUSED = re.compile(r"open failed|forwarding failed|Host key|denied|connect to host|resolve")
_AS_SCP_DOES = (
    *("RemoteCommand=none", "RequestTTY=no", "PermitLocalCommand=no", "ClearAllForwardings=yes"),
    *("ForwardAgent=no", "ForwardX11=no", "ControlMaster=no"),
)
"""These undo what ssh_config has for a person's login. A master that is there is still used."""
_SSH_FAILED, _NOT_FOUND = 255, 127
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_TURN_PAUSE = 0.02
_turns = Turns()
os.register_at_fork(after_in_child=lambda: Turns.__init__(_turns))


class FarError(AdmitError):
    """Another host could not be reached, or refused. The cause begins with its name."""

    def __init__(self, address: str, cause: str, fix: str = "", exit_status: int = 125) -> None:
        super().__init__(f"{address}: {cause}", fix, exit_status)


class Refusal(FarError):
    """The host was reached, and has said no."""


class Call:
    """One connection to `admit _remote` on a host: `with Call(...) as call: call.ask(...)`.

    It is for one thread, except `hang_up`. `login_seconds` bounds the wait for the first reply.
    The login begins at once, unless many others are under way.
    """

    def __init__(
        self,
        settings: Settings,
        address: str,
        connect_seconds: int = 10,
        login_seconds: float = REPLY_SECONDS,
        command: str = "_remote",
    ) -> None:
        if not is_host_name(address):
            raise FarError(quoted(address), "that is not a host", "write a name that ssh knows")
        self.address, self._ssh, self._command = address, settings.ssh, command
        own = "BatchMode=yes", f"ConnectTimeout={connect_seconds}", "ServerAliveInterval=15"
        self._options = [f"-o{option}" for option in (*own, *_AS_SCP_DOES)]
        self._program = settings.remote_admit or _own_program()
        self._login_seconds: float | None = login_seconds
        """None once the host has replied."""
        self.more_seconds = 0.0
        """Added to the time that each reply may take."""
        self.roll_call: RollCall | None = None
        """It may cut the wait for the first reply short."""
        self._has_hung_up = self._is_connected = False
        if _turns.take(self, time.monotonic()):
            self._connect()

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def ask(self, operation: str, **terms: object) -> records.Record:
        """Send one of `remote.py`'s operations, and return the reply or raise FarError."""
        question = {"format": FORMAT, "version": admit.__version__, "do": operation, **terms}
        line = records.dumps(question).encode() + b"\n"
        if not self._is_connected:
            self._connect_in_turn()
        for logins in itertools.count(1):
            with contextlib.suppress(ValueError):
                reply = records.loads(self._exchange(line))
                break
            if logins == _MOST_LOGINS or not self._was_dropped_at_login():
                raise self._failure()
            time.sleep(logins * (0.1 + os.urandom(1)[0] / 500))
            self.close()
            self._connect_in_turn()
        self._login_seconds = None
        _turns.give_up(self)
        if "error" in reply:
            raise Refusal(self.address, *reply["error"])
        return reply

    def copy_rest(self, write: Callable[[bytes], object]) -> None:
        """Pass on what follows the reply as it comes, until the far end has finished."""
        write(bytes(self._unread))
        while data := os.read(self._output, 1 << 16):
            write(data)
        if self._process.wait():
            raise self._failure()

    def descriptors(self) -> tuple[int, int]:
        """Copies of the pipes from the far end and to it, for use after the reply."""
        return os.dup(self._output), os.dup(self._input)

    def hang_up(self) -> None:
        """From any thread: have `ask` raise now."""
        self._has_hung_up = True
        if self._is_connected:
            self._process.kill()

    def close(self) -> None:
        _turns.give_up(self)
        if self._is_connected:
            self._is_connected = False
            self._process.kill()
            with contextlib.suppress(OSError), self._said, self._process:
                pass  # leaving the block closes the pipes, and waits

    def _words(self) -> list[str]:
        far_command = f"{self._program} {self._command}"
        return [*shlex.split(self._ssh), "-T", *self._options, "--", self.address, far_command]

    def _needs_a_turn(self) -> bool:
        with contextlib.suppress(ValueError):  # `_connect` says what is wrong with the setting
            return not is_direct(shlex.split(self._ssh), self.address)
        return False

    def _connect_in_turn(self) -> None:
        """Wait for a turn if the login goes through a gateway, which others may be crowding."""
        if not _turns.take(self, time.monotonic()) and self._needs_a_turn():
            while not self._has_hung_up and not _turns.take(self, time.monotonic()):
                time.sleep(_TURN_PAUSE)
        if self._has_hung_up:
            raise self._silence()
        self._connect()

    def _connect(self) -> None:
        """Start ssh with no terminal and no askpass, since BatchMode does not reach a gateway."""
        # A pipe would stay open for as long as a gateway's ControlPersist master lives.
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the call)
        environment = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "SSH_ASKPASS")}
        try:
            self._process = spawn(
                self._words(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._said,
                env=environment | {"SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._said.close()
            cause = f"can't run {quoted(self._ssh)}: {getattr(error, 'strerror', error)}"
            raise ConfigError(cause, "install OpenSSH, or correct the setting ssh") from None
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        self._unread = bytearray()
        os.set_blocking(self._input, False)
        self._is_connected = True

    def _exchange(self, line: bytes) -> bytes:
        """Send a line, and return the reply's JSON. With none in time, ssh is ended.

        It never blocks on a pipe, since a master would keep those open after ssh had gone.
        """
        asked_at, roll_call = time.monotonic(), self.roll_call if self._login_seconds else None
        deadline = asked_at + (self._login_seconds or REPLY_SECONDS) + self.more_seconds
        unsent, poller = memoryview(line), select.poll()
        poller.register(self._output, select.POLLIN)
        poller.register(self._input, select.POLLOUT)
        while (start := self._unread.find(REPLY)) < 0 or (
            end := self._unread.find(b"\n", start)
        ) < 0:
            among_others = roll_call.deadline(asked_at) if roll_call else math.inf
            if self._has_hung_up or time.monotonic() > min(deadline, among_others):
                self._process.kill()
                return b""
            for descriptor, _ in poller.poll(100):
                if descriptor == self._output:
                    if not (data := os.read(descriptor, 1 << 20)):
                        return b""
                    self._unread += data
                    continue
                try:
                    unsent = unsent[os.write(descriptor, unsent) :]
                except BrokenPipeError:  # what it has said tells why
                    unsent = unsent[:0]
                if not unsent:
                    poller.unregister(descriptor)
        reply, self._unread = self._unread[start + len(REPLY) : end], self._unread[end + 1 :]
        return bytes(reply)

    def _was_dropped_at_login(self) -> bool:
        """Whether a crowded sshd has turned the call away, so that nothing has been run."""
        if not self._login_seconds or self._has_hung_up or self._process.wait() != _SSH_FAILED:
            return False
        return bool(_DROPPED.search(said := self._all_it_said()) and not _REFUSED.search(said))

    def _all_it_said(self) -> str:
        return os.pread(self._said.fileno(), 1 << 16, 0).decode(errors="replace").strip()

    def _silence(self) -> FarError:
        return FarError(self.address, "it gave no answer", f"check that `ssh {self.address}` works")

    def _failure(self) -> FarError:
        _turns.give_up(self)
        status, address, said = self._process.wait(), self.address, self._all_it_said()
        last = said.rpartition("\n")[2].strip().removeprefix("admit: ").removeprefix("ssh: ")[:300]
        if status < 0:
            return self._silence()
        if status == _SSH_FAILED and "Host key verification failed" in said:
            fix = f"run `ssh {address}` once"
            return FarError(address, "its host key is unknown or changed", fix)
        if status == _SSH_FAILED and "Permission denied" in said:
            fix = f"run `ssh-copy-id {address}`, or load your key with `ssh-add`"
            return FarError(address, "it refuses a login with no password", fix)
        if status == _SSH_FAILED:
            fix = f"check that `ssh {address}` works"
            return FarError(address, f"can't reach it ({last})", fix)
        is_missing = status == _NOT_FOUND
        cause = f"{self._program} is not there" if is_missing else f"admit failed ({last})"
        return FarError(address, cause, "install admit at that path, or set remote_admit")


class CallHere(Call):
    """A call to this host itself, which needs no sshd."""

    def _words(self) -> list[str]:
        return [*python_command(ADMIT), self._command]

    def _needs_a_turn(self) -> bool:
        return False


def refusal(error: AdmitError) -> records.Record:
    """At the far end: the answer that the caller raises as a `Refusal`."""
    return {"error": [error.cause, error.fix, error.exit_status]}


def reply(answer: records.Record) -> None:
    """At the far end: answer `Call.ask`."""
    sys.stdout.buffer.write(b"\n" + REPLY + records.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


def ask(settings: Settings, address: str, operation: str, **terms: object) -> records.Record:
    with Call(settings, address) as call:
        return call.ask(operation, **terms)


def on_each(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    stop: Callable[[_Item], None] = lambda item: None,
) -> list[_Result | AdmitError]:
    """Do some work for several hosts at once. A failure takes the place of its result.

    If it is interrupted, it calls `stop` on each item, and waits for the work to end.
    """

    def attempt(item: _Item) -> _Result | AdmitError:
        try:
            return work(item)
        except AdmitError as error:
            return error

    items = list(items)
    with ThreadPoolExecutor(MAX_HOSTS) as pool:
        try:
            return list(pool.map(attempt, items))
        except BaseException:
            for item in items:
                stop(item)
            raise


def failures(
    work: Callable[[_Item], object],
    items: Iterable[_Item],
    stop: Callable[[_Item], None] = lambda item: None,
) -> list[AdmitError]:
    """Like `on_each`, for work whose results don't matter."""
    return [result for result in on_each(work, items, stop) if isinstance(result, AdmitError)]


def _own_program() -> str:
    """This admit, as words that any shell reads alike. A login by SSH has a bare PATH."""
    beside_python = shutil.which("admit", path=os.path.dirname(sys.executable))
    script = os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "admit" else None
    program = beside_python or script
    return shlex.join([program] if program else [sys.executable, "-m", "admit"])
