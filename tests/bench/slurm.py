"""A one-node Slurm to measure beside, from Debian's slurmctld, slurmd, slurm-client and munge.

Its daemons and clients run only in a network namespace that is made here and has nothing but
loopback, with a configuration and a munge key of their own. So none can reach a real cluster.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from support import until

PROGRAMS = "munged", "slurmctld", "slurmd", "sbatch", "squeue", "sinfo", "unshare", "nsenter", "ip"
_SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Slurm looks up addresses in a way that finds none while 127.0.0.1 is the only one.
_LOOPBACK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && read -r _"
# Where this departs from a lab's usual settings, it favours Slurm. There are no cgroups and no
# accounting, and the default batch_sched_delay would start at most one job in 3 s.
_CONFIGURATION = """
ClusterName=bench
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=localhost CPUs={gpus} Gres=gpu:{gpus}
PartitionName=all Nodes=localhost Default=YES
"""


class Unavailable(Exception):
    """Slurm can't be run on this machine. The text says why, in one line."""


class Slurm:
    """`with Slurm(host, gpus) as slurm`. Its GPUs are empty files."""

    def __init__(self, host, gpus):
        self._host, self._gpus = host, gpus
        self._namespace, self._folder, self._daemons = None, None, []

    def __enter__(self):
        _check_installed()
        self._namespace = _new_namespace()
        self._folder = Path(tempfile.mkdtemp(prefix="admit-bench-slurm-"))
        try:
            self._configure()
            self._start_daemons()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        until(lambda: not self._kill_all())
        for daemon in self._daemons:
            daemon.wait()
        os.close(self._namespace)
        self._namespace = None
        shutil.rmtree(self._folder)

    def spawn(self, *command, env=None, **options):
        """As `Host.spawn`, in the namespace. It is the one way to run any of Slurm's programs."""
        assert self._namespace is not None, "Slurm's programs run only inside the `with` block"
        enter = "nsenter", f"--net=/proc/{os.getpid()}/fd/{self._namespace}", "--"
        # A user's own variables can name another cluster, or change what a client asks for.
        prefixes = "SLURM", "SBATCH_", "SQUEUE_", "SINFO_"
        own = {name: None for name in self._host.env if name.startswith(prefixes)}
        own |= {"SLURM_CONF": self._folder / "slurm.conf", "PATH": _SEARCH_PATH}
        return self._host.spawn(*enter, *command, env=(env or {}) | own, **options)

    def processes(self):
        """All that are in the namespace: the daemons, each job's slurmstepd, and the jobs."""
        found, namespace = [], os.fstat(self._namespace)
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{process.pid}/ns/net"), namespace):
                    found.append(process)
        return found

    def _configure(self):
        folder = self._folder
        folder.chmod(0o755)  # munged wants its socket where every user can reach it
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, gpus=self._gpus))
        cards = [folder / f"gpu{number}" for number in range(self._gpus)]
        for card in cards:
            card.touch()
        (folder / "gres.conf").write_text("".join(f"Name=gpu File={card}\n" for card in cards))

    def _start_daemons(self):
        folder = self._folder
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        options = "--foreground", f"--socket={folder}/munge.socket", *files
        self._daemons.append(self.spawn("munged", *options))
        until((folder / "munge.socket").exists, what=self._logs)
        self._daemons.append(self.spawn("slurmctld", "-D"))
        self._daemons.append(self.spawn("slurmd", "-D", "-N", "localhost"))
        until(self._is_idle, what=self._logs)

    def _is_idle(self):
        assert all(daemon.poll() is None for daemon in self._daemons), self._logs()
        asked = self.spawn("sinfo", "--noheader", "--format=%T")
        return asked.ends() == 0 and asked.out.strip() == "idle"

    def _logs(self):
        return "".join(daemon.err for daemon in self._daemons)

    def _kill_all(self):
        """Returns those that it found. A slurmstepd detaches itself, so is no daemon's child."""
        processes = self.processes()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return processes


def _check_installed():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=_SEARCH_PATH)]:
        raise Unavailable(f"{', '.join(missing)}: not installed")


def _new_namespace():
    """A descriptor of a new network namespace, with loopback up. It lasts while that is open."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = "unshare", "--net", "sh", "-c", _LOOPBACK
    with subprocess.Popen(words, env={"PATH": _SEARCH_PATH}, text=True, **pipes) as maker:
        if maker.stdout.readline() != "up\n":
            why = " ".join(maker.communicate()[1].split())
            raise Unavailable(f"no network namespace can be made, which takes root ({why})")
        namespace = os.open(f"/proc/{maker.pid}/ns/net", os.O_RDONLY)
    assert not os.path.samestat(os.fstat(namespace), os.stat("/proc/self/ns/net"))
    return namespace
