"""Calling admit on another host, through the user's own OpenSSH.

The command is fixed, and all else goes as JSON on stdin: no login shell can then mangle it, and
`ps` can't show it. `remote.py` is the far end.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, TypeVar

import admit
from admit.errors import AdmitError, ConfigError
from admit.model.job import FORMAT
from admit.settings import Settings, is_host_name
from admit.util import records
from admit.util.spawning import spawn
from admit.util.text import quoted

REPLY = b"admit-reply "
"""Each reply's line begins so, since the account's start-up files may print first."""
_REPLY_SECONDS = 90.0
_MOST_AT_ONCE = 16
_SSH_FAILED, _NOT_FOUND = 255, 127
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class FarError(AdmitError):
    """Another host could not be reached, or refused. The cause begins with its name."""

    def __init__(self, address: str, cause: str, fix: str = "", exit_status: int = 125) -> None:
        super().__init__(f"{address}: {cause}", fix, exit_status)


class Call:
    """One connection to `admit _remote` on a host: `with Call(...) as call: call.ask(...)`."""

    def __init__(self, settings: Settings, address: str, connect_seconds: int = 10) -> None:
        if not is_host_name(address):
            raise FarError(quoted(address), "that is not a host", "write a name that ssh knows")
        self.address = address
        options = "BatchMode=yes", f"ConnectTimeout={connect_seconds}", "ServerAliveInterval=15"
        self._program = settings.remote_admit or _own_program()
        # A pipe would stay open for as long as a ControlPersist master lives.
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the call)
        try:
            words = [*shlex.split(settings.ssh), "-T", *(f"-o{option}" for option in options)]
            self._process = spawn(
                [*words, "--", address, f"{self._program} _remote"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._said,
            )
        except (OSError, ValueError) as error:
            self._said.close()
            cause = f"can't run {quoted(settings.ssh)}: {getattr(error, 'strerror', error)}"
            raise ConfigError(cause, "install OpenSSH, or correct the setting ssh") from None

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def ask(self, operation: str, **terms: object) -> records.Record:
        """Send one of `remote.py`'s operations, and return the reply or raise FarError."""
        question = {"format": FORMAT, "version": admit.__version__, "do": operation, **terms}
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        deadline = threading.Timer(_REPLY_SECONDS, self._process.kill)
        deadline.start()
        try:
            with contextlib.suppress(BrokenPipeError):  # what it has said tells why
                stdin.write(records.dumps(question).encode() + b"\n")
                stdin.flush()
            line = next((line for line in stdout if REPLY in line), b"")
            reply = records.loads(line.partition(REPLY)[2])
        except ValueError:
            raise self._failure() from None
        finally:
            deadline.cancel()
        if "error" in reply:
            raise FarError(self.address, *reply["error"])
        return reply

    def copy_rest(self, output: BinaryIO) -> None:
        """Pass on what follows the reply as it comes, until the far end has finished."""
        assert self._process.stdout
        while data := self._process.stdout.read1():  # type: ignore[attr-defined]
            output.write(data)
            output.flush()
        if self._process.wait():
            raise self._failure()

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._said, self._process:
            pass  # leaving the block closes the pipes, and waits

    def _failure(self) -> FarError:
        status, address = self._process.wait(), self.address
        self._said.seek(0)
        said = self._said.read(1 << 16).decode(errors="replace").strip()
        last = said.rpartition("\n")[2].strip().removeprefix("admit: ").removeprefix("ssh: ")[:300]
        try_ssh = f"check that `ssh {address}` works"
        if status < 0:
            return FarError(address, "it gave no answer", try_ssh)
        if status == _SSH_FAILED and "Host key verification failed" in said:
            fix = f"run `ssh {address}` once"
            return FarError(address, "its host key is unknown or changed", fix)
        if status == _SSH_FAILED and "Permission denied" in said:
            fix = f"run `ssh-copy-id {address}`, or load your key with `ssh-add`"
            return FarError(address, "it refuses a login with no password", fix)
        if status == _SSH_FAILED:
            return FarError(address, f"can't reach it ({last})", try_ssh)
        is_missing = status == _NOT_FOUND
        cause = f"{self._program} is not there" if is_missing else f"admit failed ({last})"
        return FarError(address, cause, "install admit at that path, or set remote_admit")


def ask(settings: Settings, address: str, operation: str, **terms: object) -> records.Record:
    with Call(settings, address) as call:
        return call.ask(operation, **terms)


def on_each(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result | AdmitError]:
    """Do some work for several hosts at once. A failure takes the place of its result."""

    def attempt(item: _Item) -> _Result | AdmitError:
        try:
            return work(item)
        except AdmitError as error:
            return error

    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        return list(pool.map(attempt, items))


def failures(work: Callable[[_Item], object], items: Iterable[_Item]) -> list[AdmitError]:
    """Like `on_each`, for work whose results don't matter."""
    return [result for result in on_each(work, items) if isinstance(result, AdmitError)]


def _own_program() -> str:
    """This admit, as words that any shell reads alike. A login by SSH has a bare PATH."""
    beside_python = shutil.which("admit", path=os.path.dirname(sys.executable))
    script = os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "admit" else None
    program = beside_python or script
    return shlex.join([program] if program else [sys.executable, "-m", "admit"])
