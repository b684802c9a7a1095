"""What snapshots cost, in a repository of 2,000 source files beside 100,000 ignored ones."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import in_turns, remark, row
from bench.handover import GATE
from bench.trials import C_LOCALE, TRIAL, gaps
from support import ROOT
from support.host import ADMIT, Host
from support.project import Project, Submission

FILES, IGNORED, JOBS = 2000, 100_000, 100
TORCHS_PYTHON = ROOT / ".tools/recipes/bin/python"
TIMED = "import time; began = time.perf_counter()\n{}\nprint(time.perf_counter() - began)"
OPENS = f"for n in range({IGNORED}): open(f'data/{{n // 1000}}/{{n}}.jpg', 'rb').close()"


@contextlib.contextmanager
def repository(files, ignored):
    with tempfile.TemporaryDirectory(prefix="admit-bench-") as folder:
        host = Host(Path(folder, "node"), 1)
        sources = {
            f"pkg{n // 20}/m{n}.py": f"NUMBER = {n}\n" + "x = 1\n" * 800 for n in range(files)
        }
        project = Project(host.folder / "project", sources | {".gitignore": "data\ntimes.*\n"})
        project.write({f"data/{n // 1000}/{n}.jpg": "" for n in range(ignored)})
        project.git("status")  # git has to read again what was written in its index's last second
        os.sync()
        try:
            yield host, project
        finally:
            host.stop()


def submitting(host, project, *flags):
    began = time.perf_counter()
    words = ADMIT, "submit", *flags, "--", "python", "pkg0/m0.py"
    subprocess.run(words, cwd=project.folder, env=host.env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def submissions(host, project):
    """A first, then later ones with and without a snapshot."""
    host.start("run", *GATE).says("ready")
    submitting(host, project, "--live")
    first = submitting(host, project)
    return first, *in_turns(
        lambda: submitting(host, project), lambda: submitting(host, project, "--live")
    )


def gap(host, project, command, *flags):
    words = "sweep", "-q", "--name", "bench", "--restart", "--count", 9, *flags, "--", *command
    host.admit(*words, cwd=project.folder, env=C_LOCALE)
    for path in project.folder.glob("times.*"):
        path.rename(host.folder / path.name)
    return statistics.median(gaps(host))


def gaps_between_trials(host, project):
    note = "print(time.time(), file=open('times.0', 'a'), flush=True)"
    project.write({"trial.py": f"import time\n{note}\ntime.sleep(0.3)\n{note}"})
    for name, command in (
        ("Python", [sys.executable, "trial.py"]),
        ("bash", ["bash", "-c", TRIAL]),
    ):
        both = (lambda c=command, f=f: gap(host, project, c, *f) for f in ([], ["--live"]))
        yield row(
            f"median gap between trials in {name}", *in_turns(*both, rounds=3), "with --live", 1.5
        )


def inside_a_job(project, what, code, python, most, rounds):
    job = Submission(project, TIMED.format(code), python=str(python))
    times = in_turns(
        lambda: float(job.run().out), lambda: float(job.run_plainly().stdout), rounds=rounds
    )
    return row(what, *times, "with no snapshot", most)


def stored_once(host, project):
    code = f"import admit\nfor _ in range({JOBS}): admit.submit(['python', 'pkg0/m0.py'])"
    assert host.start_python(code, cwd=project.folder).ends(600) == 0
    (store,) = host.folder.glob("state/code-*")
    versions, texts = (len(list(store.glob(f"{part}/*"))) for part in ("versions", "texts"))
    figure = f"{versions} version, {texts:,} texts"
    return f"{JOBS} jobs of one version", figure, f"1, {FILES:,}", (versions, texts) == (1, FILES)


def measure():
    with repository(FILES, IGNORED) as (host, project):
        yield inside_a_job(project, "100,000 opens of data files", OPENS, sys.executable, 1.3, 9)
        if TORCHS_PYTHON.exists():
            yield inside_a_job(project, "import torch", "import torch", TORCHS_PYTHON, 1.05, 25)
        else:
            yield remark("import torch was left out", "not installed; tests/recipes installs it")
        yield from gaps_between_trials(host, project)
    with repository(FILES, IGNORED) as (host, project):
        first, second, live = submissions(host, project)
        yield row("a second submit", second, live, "with --live", 1.5)
        yield stored_once(host, project)
    with repository(FILES * 10, 0) as (host, project):
        large_first, large_second, _ = submissions(host, project)
    # Work in proportion to the files gives 10, and each side is one run on a disk.
    yield row("a first submit, with ten times the files", large_first, first, "with 2,000", 15)
    yield row("a second submit, with ten times the files", large_second, second, "with 2,000", 10)
