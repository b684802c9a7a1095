"""The systemd units, the Compose file and the Dockerfile, as far as they go with no engine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from admit.settings import Settings
from support import ROOT
from support.acl import make_secrets

from .programs import DEPLOY, output_of

UNITS = sorted(path.name for path in (DEPLOY / "systemd").glob("*.service"))


@pytest.fixture
def units(tmp_path):
    """A copy whose programs are where they are here, since systemd checks that they exist."""
    folder = shutil.copytree(DEPLOY / "systemd", tmp_path / "systemd")
    for unit in folder.glob("*.service"):
        text = unit.read_text().replace("=/opt/admit/bin", f"={Path(sys.executable).parent}")
        unit.write_text(text.replace("=redis-server", f"={shutil.which('redis-server')}"))
    return folder


@pytest.mark.parametrize("name", UNITS)
def test_systemd_accepts_the_unit_and_finds_it_hardened(units, name):
    # A misspelt setting is only a warning, so the output counts too.
    assert "admit-" not in output_of("systemd-analyze", "verify", units / name)
    report = output_of("systemd-analyze", "security", "--offline=true", units / name)
    assert float(re.search(r"exposure level for \S+ ([0-9.]+)", report)[1]) < 3.5


def test_the_exporters_unit_hides_nothing_that_it_reads():
    files = ["admit-exporter.service", "admit-.service.d/hardening.conf"]
    text = "".join((DEPLOY / "systemd" / name).read_text() for name in files)
    settings = dict(re.findall(r"^(\w+)=(.*)$", text, re.M))
    hiding = {"DynamicUser", "ProtectProc", "ProcSubset", "ProtectClock", "DevicePolicy"}
    assert [name for name in settings if name in hiding or name.startswith("Private")] == []
    assert settings["ReadWritePaths"] == "/tmp /var/tmp"


def test_the_users_and_the_claim_folder_are_made(tmp_path):
    (tmp_path / "etc").mkdir()
    output_of("systemd-sysusers", f"--root={tmp_path}", DEPLOY / "systemd/admit.sysusers")
    made = re.findall(r"^[\w-]+", (tmp_path / "etc/passwd").read_text(), re.M)
    needed = re.findall(
        r"^User=(.*)", "".join((DEPLOY / "systemd" / u).read_text() for u in UNITS), re.M
    )
    assert set(made) == set(needed)
    rules = re.findall(r"^\w .*", (DEPLOY / "systemd/admit.tmpfiles").read_text(), re.M)
    for folder in Settings().lock_dir, Settings().lasting_folder:
        assert {f"d {folder} 1777 root root -", f"x {folder}"} <= set(rules)


@pytest.fixture
def compose_command(tmp_path):
    """What prints the Compose file as Compose understands it, in a checkout with its secrets."""
    admins_own = shutil.ignore_patterns("secrets", ".env")
    for name in ("deploy", "admit/monitoring"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=admins_own)
    make_secrets(tmp_path / "deploy/secrets", "head")
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    return [*program, "-f", tmp_path / "deploy/compose.yml", "config"]


@pytest.fixture
def compose(compose_command, tmp_path):
    (tmp_path / "deploy/.env").write_text("ADMIT_BIND=192.0.2.10\n")
    return yaml.safe_load(subprocess.check_output(compose_command))


def test_compose_starts_nothing_until_an_address_is_chosen(compose_command):
    done = subprocess.run(compose_command, capture_output=True, text=True)
    assert done.returncode
    assert "Put ADMIT_BIND=ADDRESS in deploy/.env" in done.stderr


def test_compose_mounts_only_files_that_exist(compose):
    mounts = [mount for service in compose["services"].values() for mount in service["volumes"]]
    paths = [mount["source"] for mount in mounts if mount["type"] == "bind"]
    paths += [secret["file"] for secret in compose["secrets"].values()]
    assert len(paths) > len(compose["services"])
    assert [path for path in paths if not Path(path).exists()] == []


def test_compose_opens_only_what_has_a_password_and_only_on_that_address(compose):
    for name, service in compose["services"].items():
        expected = "192.0.2.10" if name in ("redis", "grafana") else "127.0.0.1"
        assert {port.get("host_ip") for port in service["ports"]} == {expected}, name


def test_compose_tells_the_servers_which_links_another_machine_can_open(compose):
    services = compose["services"]
    assert services["prometheus"]["environment"] == {"ADMIT_GRAFANA": "http://192.0.2.10:3000"}
    for name, port in ("prometheus", 9090), ("alertmanager", 9093):
        assert f"--web.external-url=http://127.0.0.1:{port}" in services[name]["command"]


def test_the_image_is_built_from_what_its_context_lets_in():
    lines = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    copied = {source for line in lines for source in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in copied)


def test_the_links_to_the_rules_lead_to_a_mount_in_prometheuss_container(compose):
    mounts = {m["target"]: m["source"] for m in compose["services"]["prometheus"]["volumes"]}
    for name in ("alerts.yml", "recording.yml"):
        leads_to = os.readlink(f"{mounts['/etc/prometheus']}/{name}")
        inside = Path(os.path.normpath(f"/etc/prometheus/{leads_to}"))
        assert Path(mounts[str(inside.parent)], inside.name).is_file()
