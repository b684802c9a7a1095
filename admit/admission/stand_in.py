"""A holder's stand-in: a process that looks after its claim if the holder is killed or stopped.

The job inherits the claim's lock, but launchers close inherited descriptors, so the lock alone can
end before the job does. The stand-in has the lock too. While the holder is well it is only a shell
that reads a socket. When that closes or falls silent, the shell becomes `admit.job.takeover`.

Each line on the socket is how the command stands, then the pids of the job. `done` ends it.
"""

import contextlib
import json
import os
import socket
import struct
import subprocess
from collections.abc import Iterable

from admit import release
from admit.claims.claim_file import ClaimFile
from admit.model.claim import LEASE
from admit.settings import Settings, as_variables
from admit.util.programs import PYTHONS, STAND_IN, TAKEOVER, python_code
from admit.util.spawning import detach

RUNNING, DONE = "running", "done"
TERMS = "STAND_IN_TERMS"
_PYTHONS = {f"STAND_IN_PYTHON_{number}": python for number, python in enumerate(PYTHONS)}
_SHELL = f"""
while read -r line; do [ "$line" = {DONE} ] && exit; export STAND_IN_LAST="$line"; done
for python in {" ".join(f'"${name}"' for name in _PYTHONS)}; do
  command -v "$python" && exec "$python" -S -c "$STAND_IN_CODE"
done
"""


class StandIn:
    """Starts a stand-in, and is the holder's end of its socket. Raises OSError on failure.

    It has no lock of its own: the `Holder` guards it.
    """

    def __init__(self, settings: Settings, file: ClaimFile, session: int) -> None:
        environment = os.environ | as_variables(settings)
        environment.pop(LEASE, None)  # it is no part of an enclosing job
        environment |= {
            TERMS: json.dumps([file.descriptor, file.path, session]),
            "STAND_IN_CODE": python_code(TAKEOVER),
            **_PYTHONS,
        }
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            # Take over after this silence: two renewals are missed, and the lease has not lapsed.
            seconds, fraction = divmod(file.claim.ttl * 2 / 3, 1)
            silence = struct.pack("ll", int(seconds), int(fraction * 1e6))
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, silence)
            os.set_blocking(theirs.fileno(), True)  # whatever `socket.setdefaulttimeout` says
            words, kept = ["/bin/sh", "-c", _SHELL, STAND_IN], release.lock_descriptors()
            self._process = detach(
                words, stdin=theirs, pass_fds=[file.descriptor, *kept], env=environment
            )
            on_failure.pop_all()
        self._socket.setblocking(False)

    @property
    def pid(self) -> int:
        return self._process.pid

    def tell(self, state: str, pids: Iterable[int] = ()) -> None:
        """Report the job's pids, which also shows that the holder is well.

        `state` is RUNNING, or how the command ended.
        """
        line = " ".join([state, *map(str, pids)])
        with contextlib.suppress(OSError):
            self._socket.send(f"{line}\n".encode(), socket.MSG_NOSIGNAL)

    def take_over(self) -> None:
        """Hand the claim to the stand-in, as if the holder had been killed."""
        self._socket.close()

    def dismiss(self) -> None:
        """Have the stand-in exit, because the claim is released."""
        self.tell(DONE)
        self._socket.close()

    def reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1.0)
