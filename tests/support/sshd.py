"""A real sshd on loopback for each simulated host, which logs in to that host's environment."""

import os
import shlex
import shutil
import socket
import subprocess

from support import free_port, until

_HOSTS_OWN = ("ADMIT_", "XDG_", "TEST_", "PATH", "PYTHONPATH", "LD_PRELOAD")


class Network:
    """Gives each host `ADMIT_SSH`, by which its name reaches it. Any other name is refused.

    A job carries its sender's variables, so `on_far_host` gives it back those of where it runs.
    """

    def __init__(self, folder, servers, clients=()):
        self.folder, self._servers, self._processes = folder, list(servers), {}
        folder.mkdir()
        for name in ("host", "user"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
            subprocess.run(keygen, check=True)
        (folder / "known").write_text(f"lab {(folder / 'host.pub').read_text()}")
        for empty in ("/run/sshd", "/var/empty") * (os.geteuid() == 0):
            os.makedirs(empty, exist_ok=True)  # root's sshd confines itself to one of these
        self.ports = {host.name: free_port() for host in self._servers}
        (folder / "config").write_text(
            "".join(f"Host {name}\n Port {port}\n" for name, port in self.ports.items())
            + f"Host *\n HostName 127.0.0.1\n Port {free_port()}\n HostKeyAlias lab\n"
            f" IdentityFile {folder}/user\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" UserKnownHostsFile {folder}/known\n GlobalKnownHostsFile none\n"
            " KexAlgorithms curve25519-sha256\n"  # the default takes a third of a second
        )
        for host in (*self._servers, *clients):
            host.env["ADMIT_SSH"] = f"ssh -F {folder}/config"
            host.env["ADMIT_HOSTS"] = ",".join(self.ports)
        for host in self._servers:
            names = "TEST_HOST", "TEST_LEDGER", "TEST_MACHINE", "TEST_CARDS"
            exports = (f"export {name}={shlex.quote(host.env[name])}\n" for name in names)
            (host.folder / "variables").write_text("".join(exports))
            self.start(host)

    def start(self, host, *lines):
        """Start a host's sshd, with its variables as they are now, and any further `lines`."""
        own = (f'"{k}={v}"' for k, v in host.env.items() if k.startswith(_HOSTS_OWN))
        config = self.folder / f"{host.name}.conf"
        config.write_text(
            f"ListenAddress 127.0.0.1:{self.ports[host.name]}\nHostKey {self.folder}/host\n"
            f"AuthorizedKeysFile {self.folder}/user.pub\nPidFile none\nUsePAM no\nStrictModes no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\n"
            f"SetEnv HOME={host.folder} {' '.join(own)}\n" + "".join(f"{line}\n" for line in lines)
        )
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "there is no sshd; tests/run installs one"
        words = os.path.realpath(program), "-D", "-e", "-f", config
        process = self._processes[host.name] = host.spawn(*words, env={"TEST_HOST": None})
        until(lambda: process.poll() is not None or _listens(self.ports[host.name]))
        assert process.poll() is None, process.err

    def stop(self, host):
        process = self._processes.pop(host.name)
        process.kill()
        process.wait()


def on_far_host(command):
    """A command line that runs `command` with the test variables of the host that runs it."""
    return ["sh", "-c", '. "${ADMIT_LOCK_DIR%/*}/variables"; exec "$@"', "sh", *command]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
