"""Starting `admit` and `admit-exporter` by a fork from an interpreter that has loaded them already.

Imports are three quarters of a short command's time, and the tests run thousands. A forked command
is still a process of its own, with its own session, environment, folder and files, and so are its
NVML helper and its runner. Whatever else it starts is a new program. A command that needs anything
more gets a new interpreter, and with TEST_COLD_START=1 all do.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import pkgutil
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from pathlib import Path

_PROGRAMS = {
    str(Path(sys.executable).with_name("admit")): "admit.cli.main",
    str(Path(sys.executable).with_name("admit-exporter")): "admit_exporter.main",
}
_READ_AT_START = "PYTHON", "LC_", "LANG", "LD_"
_NOT_PRELOADED = "admit.__main__", "admit.hydra", "admit._plugins", "admit_exporter.__main__"
_ROOM = 16_000
"""The bytes for a fork's command line, and as many for its environment."""


def can_fork(words, environment):
    is_usual = _at_start(environment) == _at_start(_usual_environment())
    fits = len(json.dumps([words, environment])) < _ROOM
    return words[0] in _PROGRAMS and is_usual and fits and not os.environ.get("TEST_COLD_START")


def remote_admit():
    """The variable by which the far end of `--on` is a fork too."""
    client = Path(__file__).with_name("warm_client.py")
    words = sys.executable, "-S", str(client), _server(), next(iter(_PROGRAMS))
    return {} if os.environ.get("TEST_COLD_START") else {"ADMIT_REMOTE_ADMIT": shlex.join(words)}


class Forked:
    """A forked command, with those methods of `subprocess.Popen` that the tests use."""

    def __init__(self, words, environment, folder, uid, files, address=None):
        self._channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._polling = threading.Lock()
        self._channel.connect(address or _server())
        order = json.dumps([words, environment, str(folder), uid]).encode()
        with open(os.devnull, "r+") as nothing:
            socket.send_fds(self._channel, [order], [(f or nothing).fileno() for f in files])
        self.args, self.pid, self.returncode = words, int(self._channel.recv(20)), None

    def poll(self, seconds=0):
        """Several of a storm's threads may call it at once, and one closes the channel."""
        with self._polling:
            if self.returncode is not None:
                return self.returncode
            watched = self._channel.dup()
        with watched:
            has_ended = select.select([watched], [], [], seconds)[0]
        with self._polling:
            if has_ended and self.returncode is None:
                with self._channel:
                    self.returncode = int(self._channel.recv(20))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:  # it has only just ended
                self.wait()

    def disown(self):
        self._channel.close()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _fork_helper(address, words, env, stdin, **_):
    """What a fork has in place of the `spawn` of its NVML helper, or of their forker."""
    if stdin != subprocess.PIPE:
        return Forked(words, dict(env), "/", None, (stdin, None, None), address)
    pipes = zip((*os.pipe(), *os.pipe()), ("rb", "wb") * 2, strict=True)
    questions, stdin, stdout, answers = (open(*pipe, buffering=0) for pipe in pipes)  # noqa: SIM115
    with questions, answers:
        helper = Forked(words, dict(env), "/", None, (questions, answers, None), address)
    helper.stdin, helper.stdout = stdin, stdout
    return helper


def _fork_runner(address, detach, words, **options):
    """What a fork has in place of the `detach` of a shell that leaves a runner behind."""
    if words[4] != sys.executable:  # `systemd-run` or the like comes first
        return detach(words, **options)
    ready, theirs = os.pipe()
    with open(theirs, "wb") as out, open(options["pass_fds"][0], closefd=False) as lock:
        files = None, out, options["stderr"], lock
        Forked([*words[4:-1], "3"], options["env"], "/", None, files, address).disown()
    return types.SimpleNamespace(stdout=os.fdopen(ready, "rb"), wait=lambda: 0)


def _at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _usual_environment():
    return {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


@functools.cache
def _server(helpers_only=False):
    """The address of an interpreter that forks. That ends when this process does.

    NVML helpers have a small one of their own, since a fork costs by the size of its parent.
    """
    helpers = "" if helpers_only else _server(helpers_only=True)
    address, room = f"{tempfile.mkdtemp(prefix='admit-warm-')}/socket", " " * _ROOM
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(512)
        ends_with_this_process, _ = os.pipe()
        descriptors = listener.fileno(), ends_with_this_process
        subprocess.Popen(
            [sys.executable, __file__, *map(str, descriptors), helpers, room],
            env=_at_start(_usual_environment()) | {"ROOM": room},
            pass_fds=descriptors,
            # Python notes at its start whether these can seek, and a fork's may not.
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            start_new_session=True,
        )
    return address


def _preload(helpers_only):
    sys.path[0] = os.path.dirname(sys.executable)
    names = [
        "admit.gpu.helper",
        "admit.gpu.simulator.library",
        "admit.util.files",
        "admit.util.units",
    ]
    for package in (
        () if helpers_only else map(importlib.import_module, ("admit", "admit_exporter"))
    ):
        modules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        names += (module.name for module in modules if not module.name.startswith(_NOT_PRELOADED))
    for name in [*names, "tomllib" if sys.version_info >= (3, 11) else "tomli"]:
        importlib.import_module(name)
    gc.freeze()


def _serve():
    """Fork for each order, and pass its exit status on. In the fork, it returns the order."""
    listener, lifeline = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    address, channels = listener.getsockname(), {}
    endings, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while lifeline not in (ready := select.select([listener, lifeline, endings], [], [])[0]):
        if endings in ready:
            os.read(endings, 1 << 16)
            while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with contextlib.suppress(OSError), open(channels.pop(ended[0]), "wb") as caller:
                    caller.write(b"%d" % os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            channel = listener.accept()[0]
            if pid := os.fork():
                channels[pid] = channel.detach()
                continue
            listener.close()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            order, descriptors, _, _ = socket.recv_fds(channel, _ROOM, 4)
            return *json.loads(order), channel.detach(), descriptors, address
    shutil.rmtree(os.path.dirname(address))
    os._exit(0)


def _become_user(uid):
    """What `host.as_user` does: be this user, who may still read every file."""
    libc, may_read = ctypes.CDLL(None), 2  # CAP_DAC_READ_SEARCH
    failed = libc.prctl(8, 1, 0, 0, 0)  # PR_SET_KEEPCAPS
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)(*[1 << may_read] * 3)
    failed |= libc.capset(header, sets)
    failed |= libc.prctl(47, 2, may_read, 0, 0)  # PR_CAP_AMBIENT_RAISE
    failed |= libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, so that its /proc is its own
    assert not failed


def _become(words, environment, folder, uid, channel, descriptors, address):
    """Make this fork what a new process would be, also as /proc shows it to others."""
    os.setsid()
    helpers, sys.argv[:] = sys.argv[3], words
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    bounds = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:49])
    for texts in (
        [sys.executable] * (words[0] in _PROGRAMS) + words,
        map("=".join, environment.items()),
    ):
        start, end = next(bounds), next(bounds)
        data = b"\0".join(map(os.fsencode, texts)).ljust(end - start, b"\0")
        ctypes.memmove(start, data, end - start)
    Path("/proc/self/comm").write_text(os.path.basename(words[0]))
    if uid:
        _become_user(uid)
    elif helpers:  # another user can't reach the addresses
        sys.modules["admit.gpu.helper_forker"].spawn = functools.partial(_fork_helper, helpers)
        launch = sys.modules["admit.batch.hosts.launch"]
        launch.detach = functools.partial(_fork_runner, address, launch.detach)
    os.write(channel, b"%d" % os.getpid())
    for number, descriptor in enumerate(descriptors):  # each is at least its place in the list
        os.dup2(descriptor, number)
    os.closerange(len(descriptors), 1024)
    os.chdir(folder)
    if words[0] in _PROGRAMS:
        sys.modules[_PROGRAMS[words[0]]].main()
    else:
        code, *sys.argv[1:] = words[words.index("-c") + 1 :]
        exec(code, {})
        os._exit(0)


if __name__ == "__main__":
    _preload(helpers_only=not sys.argv[3])
    _become(*_serve())
