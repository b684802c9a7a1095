"""Installed outside the checkout, with only what the package declares."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(make_host, redis, tmp_path, source):
    copy = tmp_path / "copy"
    for name in ("admit", "exporter"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        pip("wheel", "--no-deps", "-w", tmp_path, copy)
        (target,) = tmp_path.glob("admit-*.whl")
    else:
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "."], [*who, "commit", "-qm", "A copy"]):
            subprocess.run(["git", *command], cwd=copy, check=True)
        target = f"git+file://{copy}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    programs = tmp_path / "env/bin"
    pip("--python", programs / "python", "install", "--no-compile", target)
    shutil.rmtree(copy)

    host = make_host(1, redis)
    code = "import admit, importlib.resources as r; print(r.files(admit) / 'py.typed')"
    process = host.spawn(programs / "admit", "run", "-n", 1, "--", programs / "python", "-c", code)
    assert process.ends() == 0, process.err
    assert process.out.startswith(str(tmp_path / "env"))
    assert os.path.exists(process.out.strip())
    assert redis.client.xlen(redis.keys.history) == 1
    assert host.spawn(programs / "admit", "status", env={"ADMIT_SIMULATE": "wsl2"}).ends() == 0
    assert host.spawn(programs / "admit-exporter", "--help").ends() == 0
