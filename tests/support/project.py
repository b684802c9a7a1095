"""A user's project, and running commands from a snapshot of it with no queue around them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from admit.job.command import Command
from admit.settings import Settings
from admit.snapshot.invocation import scripts_named_by
from admit.snapshot.running import AttemptFromSnapshot, FromSnapshot
from admit.snapshot.store import CodeStore
from admit.snapshot.taking import take_snapshot
from admit.util.ids import new_id
from support import until

WAIT_FOR_GO = """import os, time
open('up', 'w')
while not os.path.exists('go'): time.sleep(0.01)
"""
"""Python that stops until the test has seen `up` and made `go`."""


def long_unused_snapshot(host):
    """Returns the file of a version that nothing has used since 1970."""
    store = CodeStore(Settings(state_dir=Path(host.env["ADMIT_STATE_DIR"])))
    store.add_version({})
    (path,) = store.path.glob("versions/*")
    os.utime(path, (0, 0))
    return path


class Project:
    def __init__(self, folder, files=(), git=True):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.write(dict(files))
        if git:
            self.git("init", "-q", "-b", "main")
            self.commit()

    def write(self, files):
        """None deletes a file or a folder. A text that begins with `#!` is made executable."""
        for name, text in files.items():
            path = self.folder / name
            if text is None:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            if text.startswith("#!"):
                path.chmod(0o755)

    def read(self, name):
        return (self.folder / name).read_text()

    def git(self, *words, **options):
        who = "-c", "user.name=a", "-c", "user.email=a@example.org"
        words = "git", *who, "-c", "protocol.file.allow=always", *map(str, words)
        return subprocess.check_output(words, cwd=self.folder, text=True, **options).strip()

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "work", "--allow-empty")

    def add_branch(self, name, files):
        self.git("checkout", "-qb", name)
        self.write(files)
        self.commit()
        self.git("checkout", "-q", "main")

    def reaches_the_gate(self):
        until((self.folder / "up").exists)


class Submission:
    """A command and its snapshot. Text is Python's, for `-c`; a list is a command."""

    def __init__(self, project, command, written=(), python=sys.executable, **variables):
        self.words = [python, "-c", command] if isinstance(command, str) else list(command)
        self.project, self.written = project, written
        self.settings = Settings(state_dir=project.folder.parent / "state")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "ADMIT"))}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment = inherited | {"PATH": path, "PWD": str(project.folder)} | variables
        scripts = scripts_named_by(self.words, str(project.folder), self.environment)
        self.snapshot = take_snapshot(self.settings, str(project.folder), scripts)
        self._key, self._attempts = new_id(), 0

    @property
    def source(self):
        return FromSnapshot(self.settings, self.snapshot, str(self.project.folder))

    @property
    def files(self):
        return sorted(self.source.version.files)

    @property
    def reach(self):
        return self.source.reach(self.words, self.environment)

    @property
    def obstacles(self):
        return self.source.obstacles(self.reach, self.written)

    def run(self, meanwhile=None, status=0):
        """Make an attempt. `meanwhile` are edits for when it has reached WAIT_FOR_GO."""
        assert not self.obstacles
        self._attempts += 1
        folder, log = self.project.folder, self.project.folder.with_name(f"{new_id()}.log")
        log.touch()
        terms = self._key, self._attempts, self.reach, self.written
        attempt = AttemptFromSnapshot(self.source, *terms)
        words, environment = attempt.begin(self.words, self.environment, str(log), is_awaited=True)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = Command(words, environment, str(folder))
        with command.start(environment, cwd=folder, stdin=subprocess.DEVNULL, **pipes) as process:
            try:
                if meanwhile is not None:
                    until(lambda: (folder / "up").exists() or process.poll() is not None)
                    meanwhile() if callable(meanwhile) else self.project.write(meanwhile)
                    (folder / "go").touch()
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
        assert process.returncode == status, err
        code, written = attempt.end(not status)
        attempt.clean_up(is_last=False)
        said = {"remark": attempt.remark, "log": log.read_text(), "changed": list(code.changed)}
        return SimpleNamespace(out=out.strip(), err=err, written=written, **said)

    def run_plainly(self):
        """What the command prints with no admit."""
        options = {"cwd": self.project.folder, "capture_output": True, "text": True}
        return subprocess.run(self.words, env=self.environment, stdin=subprocess.DEVNULL, **options)
