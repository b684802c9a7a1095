"""Imports follow the layers, the planner does no I/O, and slow libraries wait until needed."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.host import ADMIT

# All that the planner, and the modules beneath it, may use of the standard library.
PURE_MODULES = [
    "collections",
    "dataclasses",
    "datetime",
    "difflib",
    "errno",
    "functools",
    "itertools",
    "json",
    "math",
    "operator",
    "re",
    "types",
    "typing",
    "typing_extensions",
    "zlib",
]
IMPURE_NAMES = {"open", "print", "input", "eval", "exec", "__import__"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def broken_contracts(root):
    """What import-linter says of the contracts in pyproject.toml, if any is broken."""
    folders = root, root / "exporter", root / "admit/_plugins"
    program = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run(
        [program, "--no-cache", "--config", ROOT / "pyproject.toml"],
        cwd=root,
        env=os.environ | {"PYTHONPATH": ":".join(map(str, folders))},
        capture_output=True,
        text=True,
    )
    return result.stdout + result.stderr if result.returncode else ""


def impurities(root):
    """Each way in which the planner, or anything that it imports, could read, write or wait."""
    found, seen, left = set(), set(), list(root.glob("admit/planner/*.py"))
    while left:
        if (path := left.pop()) in seen:
            continue
        seen.add(path)
        for name in imports_of(path):
            if name[0] == "admit":
                modules = (root / f"{'/'.join(parts)}.py" for parts in (name, name[:-1]))
                left += filter(Path.exists, modules)
            elif name[0] not in PURE_MODULES or name == ["datetime", "datetime"]:
                found.add(f"{path.name} imports {name[0]}")
        names = {node.id for node in ast.walk(ast.parse(path.read_text())) if hasattr(node, "id")}
        found.update(f"{path.name} uses {name}" for name in names & IMPURE_NAMES)
    return "\n".join(sorted(found))


@pytest.mark.parametrize("check", [broken_contracts, impurities])
def test_the_source_passes(check):
    assert not (complaint := check(ROOT)), complaint


@pytest.mark.soak  # it tests the tests
@pytest.mark.parametrize(
    ("check", "module", "line", "complaint"),
    [
        (broken_contracts, "store/keys", "import admit.views.fleet", "down the layers BROKEN"),
        (broken_contracts, "gpu/visible", "import admit.planner.queue", "down the layers BROKEN"),
        (broken_contracts, "loose", "", "down the layers BROKEN"),
        (broken_contracts, "cli/run", "import admit_exporter.options", "stand apart BROKEN"),
        (broken_contracts, "claims/bell", "def f(): import admit.claims.folder", "cycle BROKEN"),
        (impurities, "planner/queue", "import socket", "queue.py imports socket"),
        (impurities, "util/units", "from time import time", "units.py imports time"),
        (impurities, "planner/plan", "def f(): open('f')", "plan.py uses open"),
    ],
)
def test_the_checks_fail_on_a_fault(tmp_path, check, module, line, complaint):
    for name in ("admit", "exporter"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / f"admit/{module}.py").open("a") as file:
        file.write(f"\n{line}\n")
    assert complaint in check(tmp_path)


@pytest.mark.parametrize(("library", "folder"), [("pynvml", "gpu"), ("redis", "store")])
def test_only_one_folder_imports(library, folder):
    sources = [*ROOT.glob("admit/**/*.py"), *ROOT.glob("exporter/**/*.py")]
    users = [path for path in sources if any(name[0] == library for name in imports_of(path))]
    assert {path.relative_to(ROOT).parts[1] for path in users} == {folder}


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import admit; admit.acquire"],
        ["-c", "import admit.batch.sweeps.following, admit.cli.render.sweep_progress"],
        ["-m", "admit", "--help"],
    ],
)
def test_the_slow_libraries_are_not_loaded_up_front(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "admit.errors" in loaded
    assert loaded.isdisjoint({"redis", "pynvml", "rich", "psutil", "prometheus_client", "torch"})


# `tests/bench/submit.py` has the time that these stand for.
NOT_FOR_A_PLAIN_SUBMIT = {
    *("redis", "pynvml", "psutil", "rich", "subprocess", "shutil", "socket", "tempfile", "logging"),
    *("admit.batch.records.lookup", "admit.gpu.probe", "admit.release", "admit.model.sweep"),
}
MOST_MODULES_OF_A_PLAIN_SUBMIT = 100


def test_a_plain_submit_loads_few_modules(make_host, redis):
    host = make_host(1, redis)
    host.hold("gate")
    host.admit("submit", "--live", "true")  # which starts the runner
    traced = host.spawn(sys.executable, "-X", "importtime", ADMIT, "submit", "--live", "true")
    assert traced.ends() == 0, traced.err
    loaded = {line.rpartition("|")[2].strip() for line in traced.err.splitlines()}
    assert "admit.batch.hosts.intake" in loaded
    assert not loaded & NOT_FOR_A_PLAIN_SUBMIT
    own = sorted(name for name in loaded if name.startswith("admit"))
    assert len(own) <= MOST_MODULES_OF_A_PLAIN_SUBMIT, own
