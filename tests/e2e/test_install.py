"""Installed outside the checkout, with only what the package declares."""

import os
import subprocess

import pytest

from support import ROOT
from support.installing import Environment, pip


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", ["wheel", pytest.param("clone", marks=pytest.mark.soak)])
def test_it_installs_and_runs(make_host, redis, tmp_path, source):
    """The wheel is of the working tree. The clone has only what is committed, as a user's would."""
    if source == "wheel":
        pip("wheel", "--no-deps", "-w", tmp_path, ROOT)
        (target,) = tmp_path.glob("admit-*.whl")
    elif subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"]).returncode:
        pytest.skip("this copy of admit is not a git repository, so it can't be cloned")
    else:
        target = f"git+file://{tmp_path / 'clone'}"
    environment = Environment(tmp_path / "env")
    environment.install(target)
    programs = environment.programs

    host = make_host(1, redis)
    code = "import admit, importlib.resources as r; print(r.files(admit) / 'py.typed')"
    process = host.spawn(programs / "admit", "run", "-n", 1, "--", programs / "python", "-c", code)
    assert process.ends() == 0, process.err
    assert process.out.startswith(str(tmp_path / "env"))
    assert os.path.exists(process.out.strip())
    assert redis.client.xlen(redis.keys.history) == 1
    assert host.spawn(programs / "admit", "status", env={"ADMIT_SIMULATE": "wsl2"}).ends() == 0
    assert host.spawn(programs / "admit-exporter", "--help").ends() == 0
    for name in ("monitoring/alerts.yml", "monitoring/dashboards/fleet.json", "store/users.rules"):
        installed = environment.packages / "admit" / name
        assert installed.read_text() == (ROOT / "admit" / name).read_text()
    assert (environment.packages / "hydra_plugins/admit_launcher/launcher.py").exists()
    static = "admit_exporter/page/static"
    assert sorted(os.listdir(environment.packages / static)) == sorted(
        os.listdir(ROOT / "exporter" / static)
    )
