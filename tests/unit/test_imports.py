"""Imports point one way, and the slow ones wait until they are needed."""

import ast
import subprocess
import sys

import pytest

from support import ROOT

# A module may import from its own layer and from those before it.
LAYERS = [
    "errors text units records request device claim policy settings files threads "
    "faults programs speech clock",
    "planner",
    "gpu host store",
    "machine arrival presence taking waiter holding idle reservation control draining status fleet "
    "grace lookout stand_in service report doctor lease library __init__",
    "job",
    "sweep",
    "cli demo _plugins __main__ admit_exporter",
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted([*ROOT.glob("admit/**/*.py"), *ROOT.glob("exporter/**/*.py")])


def part_of(path):
    return path.relative_to(ROOT).parts[1].removesuffix(".py")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    wrong = [
        (str(path.relative_to(ROOT)), ".".join(name))
        for path in SOURCES
        for name in imports_of(path)
        if (name[0] == "admit_exporter" and part_of(path) != "admit_exporter")
        or (name[0] == "admit" and LAYER_OF.get(name[:2][-1], 0) > LAYER_OF[part_of(path)])
    ]
    assert wrong == []


@pytest.mark.parametrize(("library", "parts"), [("pynvml", {"gpu"}), ("redis", {"store"})])
def test_only_one_part_imports(library, parts):
    users = {part_of(p) for p in SOURCES if any(name[0] == library for name in imports_of(p))}
    assert users == parts


@pytest.mark.parametrize(
    "arguments", [["-c", "import admit; admit.acquire"], ["-m", "admit", "--help"]]
)
def test_the_slow_libraries_are_not_loaded_up_front(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "admit.errors" in loaded
    assert loaded.isdisjoint({"redis", "pynvml", "rich", "psutil", "prometheus_client", "torch"})
