"""One simulated machine, and the processes that a test starts on it."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError
from admit.gpu.simulator.machine import SimulatedMachine, address_of
from admit.settings import Settings
from admit.util import programs
from support import ROOT, until, warm
from support.ledger import Ledger

ADMIT = str(Path(sys.executable).with_name("admit"))
_JOB = str(Path(__file__).with_name("job.py"))


def job(**options):
    """The command line of `job.py`."""
    words = (f"{name}={value}" for name, value in options.items())
    return ["/usr/bin/env", sys.executable, "-S", _JOB, *words]


def playing(user):
    """The variables that make a command this user's, on simulated GPUs."""
    return {"ADMIT_SIMULATE_USER": user}


def as_user(uid):
    """A prefix that runs a command as another user, who can still read this checkout."""
    ids = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return ["setpriv", *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def _share_releases(state_dir):
    """Let all hosts use one copy of admit, since making one for each would be slow."""
    (shared := ROOT / ".pytest_cache" / f"releases-{os.geteuid()}").mkdir(0o700, True, True)
    state_dir.mkdir()
    state_dir.chmod(0o1777)
    (state_dir / shared.name).symlink_to(shared)


class Process:
    """A process's output goes to files, so that it never blocks and can be read while it runs."""

    @property
    def out(self):
        return self.out_path.read_text(errors="replace")

    @property
    def err(self):
        return self.err_path.read_text(errors="replace")

    def says(self, text):
        until(lambda: text in self.err, what=lambda: f"{text!r} in {self.err!r}")
        return self

    def ends(self, seconds=60):
        return self.wait(seconds)

    @property
    def id(self):
        """The id in `admit: ID is waiting` or `admit: ID runs`."""
        words = (word for word in self.err.split() if len(word) == 12)
        return next(word for word in words if set(word) <= set("0123456789abcdef"))


class _Started(Process, subprocess.Popen):
    pass


class _Forked(Process, warm.Forked):
    pass


class Host:
    """`gpus` is a number, or the text of a simulator file. `like` shares another's GPUs."""

    def __init__(self, folder, gpus=2, redis=None, like=None):
        self.folder, self.name = folder, folder.name
        folder.mkdir()
        folder.chmod(0o777)
        _share_releases(folder / "state")
        self.lock_dir, self.lasting_dir = folder / "claims", folder / "lasting"
        self.ledger = like.ledger if like else Ledger(folder / "ledger")
        self.machine_file = like.machine_file if like else folder / "machine.toml"
        if like:
            self.simulate = like.simulate
            assert not self.simulate.isdigit(), "only GPUs from a file can be shared"
        elif isinstance(gpus, int):
            self.simulate = str(gpus)
        else:
            self.simulate = str(self.machine_file)
        self._address = address_of(self.settings())
        self._cards = self.machine_file.with_name("cards")
        if isinstance(gpus, str) and not like:
            self.set_machine(gpus)
        elif not like:
            self._list_cards()
        inherited = ("ADMIT_", "CUDA_", "XDG_", "PYTHONDONTWRITEBYTECODE", "COLUMNS", "LINES")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(inherited)} | {
            "PATH": f"{Path(ADMIT).parent}:{os.environ['PATH']}",
            "XDG_CONFIG_HOME": str(folder / "config"),
            "ADMIT_STATE_DIR": str(folder / "state"),
            "ADMIT_LOCK_DIR": str(self.lock_dir),
            "ADMIT_LASTING_DIR": str(self.lasting_dir),
            "ADMIT_HOST": self.name,
            "ADMIT_SIMULATE": self.simulate,
            "ADMIT_REDIS_URL": redis.url if redis else "",
            "TEST_HOST": str(folder),
            "TEST_LEDGER": str(self.ledger.path),
            "TEST_MACHINE": self._address,
            "TEST_CARDS": str(self._cards),
        }
        self._started = []

    def settings(self, **changes):
        folders = {"lock_dir": self.lock_dir, "lasting_dir": self.lasting_dir}
        return Settings(**folders, host=self.name, simulate=self.simulate, **changes)

    def set_machine(self, text):
        """Change the hardware under whatever is running."""
        draft = self.machine_file.with_suffix(".draft")
        draft.write_text(f'machine = "{self.machine_file.parent.name}"\ncontexts = "ctx"\n{text}')
        draft.replace(self.machine_file)
        with contextlib.suppress(AdmitError):  # a test of a bad file
            self._list_cards()

    def _list_cards(self):
        """Tell `job.py` where contexts go, and each GPU's UUID."""
        machine, draft = SimulatedMachine(self._address), self._cards.with_suffix(".draft")
        draft.write_text("\n".join([str(machine.contexts), *(gpu.uuid for gpu in machine.gpus)]))
        draft.replace(self._cards)

    @property
    def uuids(self):
        return [device.uuid for device in SimulatedMachine(self._address).devices]

    def spawn(self, *command, env=None, user=None, **options):
        """Start any command here. A variable set to None is removed."""
        paths = [self.folder / f"{len(self._started)}.{name}" for name in ("out", "err")]
        variables = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        with paths[0].open("w") as out, paths[1].open("w") as err:
            usual = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": self.folder}
            words = list(map(str, command))
            if options.keys() <= {"cwd"} and warm.can_fork(words, variables):
                process = _Forked(
                    words, variables, (usual | options)["cwd"], user, (None, out, err)
                )
            else:
                words = [*(as_user(user) if user else ()), *words]
                process = _Started(words, env=variables, start_new_session=True, **usual | options)
        process.out_path, process.err_path = paths
        self._started.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn(ADMIT, *arguments, **options)

    def admit(self, *arguments, status=0, **options):
        """Run admit to its end, and check its exit status."""
        process = self.start(*arguments, **options)
        assert process.ends() == status, (process.returncode, process.err)
        return process

    def refuses(self, *arguments, status=125, **options):
        """The one line that admit fails with."""
        err = self.admit(*arguments, status=status, **options).err
        assert err.startswith("admit: "), err
        assert err.count("\n") == 1, err
        return err

    def python(self, code, status=0, **options):
        process = self.start_python(code, **options)
        assert process.ends() == status, (process.returncode, process.err)
        return process

    def start_python(self, code, **options):
        script = self.folder / f"script{len(self._started)}.py"
        script.write_text(code)
        return self.spawn(sys.executable, script, **options)

    def queue(self, tag, *arguments, job_options=None, **options):
        """Start a job that runs until `finish(tag)`."""
        command = job(tag=tag, until=self.ledger.path.with_name(f"{tag}.done"), **job_options or {})
        return self.start("run", "--name", tag, *arguments, "--", *command, **options)

    def hold(self, tag, *arguments, **options):
        """Like `queue`, and wait until the job runs."""
        process = self.queue(tag, *arguments, **options)
        until(lambda: self.ledger.runs(tag), what=lambda: process.err)
        return process

    def wait_in_line(self, tag, *arguments, **options):
        return self.queue(tag, *arguments, **options).says("is waiting")

    def running(self, tag):
        """Wait until a job has started, and return its entry in the ledger."""
        return until(lambda: self.ledger.runs(tag))[0]

    def finish(self, *tags):
        for tag in tags:
            self.ledger.path.with_name(f"{tag}.done").touch()

    def status(self, *arguments, **options):
        return json.loads(self.admit("status", "--json", *arguments, **options).out)

    def devices(self, **options):
        return self.status(**options)["hosts"][0]["devices"]

    def states(self, **options):
        return [device["state"] for device in self.devices(**options)]

    def scan(self):
        with contextlib.closing(ClaimFolder(self.lock_dir)) as folder:
            return folder.scan()

    def read_waiter(self, claim):
        """A waiter as it is now, or None if it has gone."""
        return ClaimFolder(self.lock_dir).check_waiter(claim)

    def files(self):
        """What is in the claim folder, but for what the host remembers."""
        kept = ".use", ".rules", ".contested"
        paths = (path for path in self.lock_dir.glob("*") if path.suffix not in kept)
        return sorted(path.name for path in paths if path.name != "simulated")

    def processes(self):
        """Those started here and their descendants, orphans too: all have this TEST_HOST."""
        found, mark = [], os.fsencode(f"\0TEST_HOST={self.folder}\0")
        for pid in set(psutil.pids()) - {os.getpid()}:
            with (
                contextlib.suppress(OSError, psutil.Error),
                open(f"/proc/{pid}/environ", "rb") as file,
            ):
                if mark in b"\0" + file.read():
                    found.append(psutil.Process(pid))
        return sorted(found, key=lambda process: process.pid)

    def helpers(self):
        """Those that keep the driver open."""
        resident = self.resident_helpers()
        return [p for p in self._processes_with(programs.NVML_HELPER) if p not in resident]

    def resident_helpers(self):
        """The forkers of helpers, and any helpers that they have forked."""
        return self._processes_with("fork_helpers")

    def stand_ins(self):
        """Those that are still asleep."""
        return self._processes_with(programs.STAND_IN)

    def kill_stand_ins(self):
        """Leave the jobs with nobody to cover for their wrappers."""
        for process in until(self.stand_ins):
            process.kill()
        until(lambda: not self.stand_ins())

    def _processes_with(self, word):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if word in " ".join(process.cmdline()[:4]):
                    found.append(process)
        return found

    def assert_clean(self):
        """It waits for files too, since `processes` misses one that is in the middle of `exec`."""

        def left():
            return self.processes() + self.files()

        until(lambda: not left(), what=left)

    def stop(self):
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        child.kill()  # Redis overwrites its environment
                process.kill()
                process.wait()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
