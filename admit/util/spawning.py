"""Starting a process from a thread, in a program that may fork at any moment.

`subprocess.Popen` returns once a pipe to its child has closed. A fork by another thread meanwhile
inherits that pipe, and `Popen` then waits for as long as the fork lives. So a fork waits here until
each such start is over, which takes about a millisecond.
"""

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from admit.errors import AdmitError
from admit.util.files import os_error_as

if TYPE_CHECKING:  # it is slow to load, and a plain `admit submit` starts no process
    import subprocess


class _Starts:
    """The threads that are starting a process. They don't wait for each other."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.threads: set[int] = set()

    def hold_off(self) -> None:
        """Wait until no other thread starts a process, and let none begin."""
        self.changed.acquire()
        # A start with a `preexec_fn` is itself such a fork.
        self.changed.wait_for(lambda: self.threads <= {threading.get_ident()})


_starts = _Starts()
os.register_at_fork(
    before=_starts.hold_off,
    after_in_parent=lambda: _starts.changed.release(),
    after_in_child=lambda: _Starts.__init__(_starts),
)


def spawn(words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """`subprocess.Popen`, for any code that can run inside a user's program."""
    try:
        with _starts.changed:
            _starts.threads.add(threading.get_ident())
        import subprocess

        return subprocess.Popen(words, **options)
    finally:
        with _starts.changed:
            _starts.threads.discard(threading.get_ident())
            _starts.changed.notify_all()


def detach(words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one, and holds neither its terminal nor its folder."""
    import subprocess

    nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return spawn(words, start_new_session=True, **{"cwd": "/", **nothing, **options})


def answer_of(*words: str, seconds: float) -> str:
    """What a program prints. If it is missing, fails or takes longer, the AdmitError says which."""
    from subprocess import DEVNULL, PIPE, TimeoutExpired

    with os_error_as(AdmitError, f"can't run {words[0]}"):
        process = spawn(words, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    with process:
        try:
            out, err = (b.decode(errors="replace") for b in process.communicate(timeout=seconds))
        except TimeoutExpired:
            process.kill()
            raise AdmitError(f"{words[0]} does not answer") from None
    if process.returncode:
        raise AdmitError(f"{words[0]}: {' '.join(err.split())[:200]}")
    return out.strip()
