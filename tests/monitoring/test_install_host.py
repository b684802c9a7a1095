"""deploy/install-host, into a temporary root."""

import os
import shutil
import subprocess

import pytest

from admit.util.files import read_toml
from support import ROOT
from support.installing import Environment

from .programs import DEPLOY
from .prometheus import open_url
from .setting_up import free_addresses

SCRIPT = DEPLOY / "install-host"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to root")


def install(host, script, *arguments):
    process = host.spawn(script, *arguments)
    assert process.ends(240) == 0, process.err
    return process.err


@needs_root
@pytest.mark.timeout(300)
def test_it_installs_by_ssh_and_upgrades_without_losing_an_edit(make_lab, redis, scratch):
    lab, root, pool = make_lab(1), scratch / "root", scratch / "pool.toml"
    (far,) = lab.hosts
    installed = Environment(root / "opt/admit", borrow=True)  # which saves fetching dependencies
    # pip may need this machine's variables to find its packages.
    lab.network.stop(far)
    lab.network.start(far, "AcceptEnv PIP_* *_proxy *_PROXY")
    lab.login.env["ADMIT_SSH"] += " -oSendEnv=PIP_* -oSendEnv=*_proxy -oSendEnv=*_PROXY"
    pool.write_bytes(f'\ufeffredis_url = "{redis.url}"\r\non_end = "mine"\r\n'.encode())
    install(lab.login, SCRIPT, "--root", root, "--config", pool, far.name)

    config, unit = (
        root / "etc/admit/config.toml",
        root / "etc/systemd/system/admit-exporter.service",
    )
    password = read_toml(config)["exporter_password"]  # since this Redis has none
    assert read_toml(config) == {"redis_url": redis.url, "exporter_password": password}
    assert config.stat().st_mode & 0o777 == 0o644
    assert (root / "tmp/admit").stat().st_mode & 0o7777 == 0o1777
    assert "admit:" in (root / "etc/passwd").read_text()
    assert (unit.parent / "multi-user.target.wants" / unit.name).is_symlink()
    assert os.readlink(root / "usr/local/bin/admit") == "/opt/admit/bin/admit"
    assert "ExecStart=/opt/admit/bin/admit-exporter " in unit.read_text()
    assert (installed.programs / "admit-exporter").exists()

    # The next release has the same version, and changes the code and two of the files.
    later = scratch / "later release"
    for name in ("admit", "exporter", "deploy/systemd"):
        shutil.copytree(ROOT / name, later / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "deploy/install-host"):
        shutil.copy(ROOT / name, later / name)
    for name in ("admit/errors.py", f"deploy/systemd/{unit.name}", "deploy/systemd/admit.tmpfiles"):
        with (later / name).open("a") as file:
            file.write("# later\n")
    tmpfiles = root / "etc/tmpfiles.d/admit.conf"
    tmpfiles.write_text("d /var/claims 1777 root root -\n")
    config.write_text(f'lock_dir = "/var/claims"\n{config.read_text()}')
    pool.write_text('redis_url = "redis://:changed@127.0.0.1"')
    said = install(far, later / "deploy/install-host", "--root", root, "--config", pool)

    for path in (installed.packages / "admit/errors.py", unit, tmpfiles.with_suffix(".conf.new")):
        assert path.read_text().endswith("# later\n")
    assert "admit.conf has your edits" in said
    assert (root / "var/claims").is_dir()
    assert read_toml(config) == read_toml(pool) | {
        "lock_dir": "/var/claims",
        "exporter_password": password,
    }
    assert ":changed@" not in said


@needs_root
@pytest.mark.soak
@pytest.mark.timeout(600)
def test_from_nothing_it_installs_an_exporter_that_runs(host, scratch):
    root = scratch / "a root"
    install(host, SCRIPT, "--root", root)
    home = (root / "opt/admit/bin/python").resolve()
    assert home.parts[1] not in ("root", "home"), "the unit's ProtectHome would hide it"
    address = free_addresses("exporter")["exporter"]
    host.spawn(root / "opt/admit/bin/admit-exporter", "--listen", address).says("serving")
    assert b"admit_device_state" in open_url(f"http://{address}/metrics").read()


def test_a_host_that_fails_is_named_and_the_rest_are_tried(make_lab, scratch):
    login = make_lab(0).login
    process = login.spawn(SCRIPT, "--root", scratch / "root", "gone1,gone2")
    assert process.ends() == 2
    assert "see above for gone1 gone2" in process.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--config", "missing"], "needs a file"),
        (["--config", "empty"], "has no redis_url"),
        (["-oProxyCommand=true"], "no option"),
        ([""], "name is empty"),
    ],
)
def test_a_mistake_gets_one_line_and_installs_nothing(tmp_path, arguments, words):
    (tmp_path / "empty").touch()
    command = [SCRIPT, "--root", tmp_path / "root", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
    assert not (tmp_path / "root").exists()
