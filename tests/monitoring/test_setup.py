"""The monitoring folder that `admit setup` writes."""

import configparser
import json
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml

from admit.manage.setup.owned_files import write_owned
from admit.monitoring import SHIPPED
from support import ROOT

from .programs import DEPLOY
from .setting_up import prepare

SSH_CONFIG = """
Host gpu1 first
  HostName gpu1.lab.example
Host inner
  ProxyJump gate
"""


@pytest.fixture
def host(host):
    return prepare(host, SSH_CONFIG)


def folder_of(host):
    return host.folder / "config/admit/monitoring"


def targets(folder):
    groups = yaml.safe_load((folder / "prometheus/targets.yml").read_text())
    return {group["targets"][0]: group.get("labels", {}).get("instance") for group in groups}


def test_what_ships_is_what_compose_mounts():
    for copy in (DEPLOY / "alertmanager.yml", DEPLOY / "prometheus/prometheus.yml"):
        assert not copy.is_symlink(), "an admin's passwords would be installed"
        assert (SHIPPED / copy.name).read_text() == copy.read_text(), "change the two together"
    assert not [path for path in (ROOT / "admit").rglob("*") if path.is_symlink()]
    for link in (
        "deploy/prometheus/alerts.yml",
        "deploy/prometheus/recording.yml",
        "grafana/dashboards",
        "grafana/provisioning",
    ):
        assert (ROOT / link).samefile(SHIPPED / (ROOT / link).name)


def test_hosts_are_read_as_ssh_reads_them(host):
    hosts = "alice@node1, node1; gpu1 first bob@2001:db8::1,10.0.0.7,inner,1e3,no"
    said = host.admit("setup", "--listen", "Exporter = :9400", env={"ADMIT_HOSTS": hosts}).err
    assert targets(folder_of(host)) == {
        "node1:9400": None,
        "gpu1.lab.example:9400": "gpu1:9400",
        "[2001:db8::1]:9400": None,
        "10.0.0.7:9400": None,
        "inner:9400": None,
        "1e3:9400": None,
        "no:9400": None,
    }
    for words in ("gpu1 and first are both", "inner by a proxy", "listen on [::]:9400", "7 hosts"):
        assert words in said


def test_with_no_hosts_it_is_for_this_machine_and_says_what_to_do(host):
    done = host.admit("setup")
    folder = folder_of(host)
    assert targets(folder) == {"127.0.0.1:19400": f"{os.uname().nodename}:19400"}
    assert 'put hosts = "node1,node2" in' in done.err
    assert f"--config.file={folder}/prometheus/prometheus.yml" in done.out
    assert "This has started nothing" in done.out
    assert "Open" not in done.out
    assert f"mail server in {folder}/alertmanager.yml" in done.out
    assert (folder / "grafana/admin.password").read_text() not in done.out + done.err
    for name in ("alertmanager.yml", "grafana/admin.password"):
        assert (folder / name).stat().st_mode & 0o077 == 0


def test_again_it_follows_hosts_and_keeps_edits_and_choices(host):
    folder = host.folder / "elsewhere"
    host.admit("setup", "--dir", folder, "--listen=exporter=:9400", env={"ADMIT_HOSTS": "a"})
    password = (folder / "grafana/admin.password").read_text()
    (folder / "alertmanager.yml").write_text("# mine\n")
    (folder / "prometheus/alerts.yml").unlink()

    done = host.admit("setup", env={"ADMIT_HOSTS": "a,b"})
    assert done.err == f"admit: wrote 2 files in {folder}, for 2 hosts\n"
    assert "mail server" not in done.out
    assert list(targets(folder)) == ["a:9400", "b:9400"]
    assert (folder / "alertmanager.yml").read_text() == "# mine\n"
    assert (folder / "grafana/admin.password").read_text() == password


def test_an_upgrade_replaces_only_what_is_not_edited(tmp_path):
    plain, edited, offer = (tmp_path / name for name in ("plain", "edited", "edited.new"))

    def install(release):
        said = []
        write_owned(tmp_path / ".record", {plain: release, edited: release}, said.append)
        return " ".join(said)

    install("one")
    plain.chmod(0o640)
    edited.write_text("mine")
    assert "edited.new" in install("two")
    assert [path.read_text() for path in (plain, edited, offer)] == ["two", "mine", "two"]
    assert plain.stat().st_mode & 0o777 == 0o640
    assert "edited.new" in install("two")

    offer.unlink()
    assert (install("two"), offer.exists()) == ("", False)
    install("three")
    edited.write_text(offer.read_text())
    assert (install("four"), edited.read_text(), offer.exists()) == ("", "four", False)

    (tmp_path / ".record").unlink()  # with no record, a file that differs may be anyone's
    install("five")
    assert plain.read_text() == "four"


def test_grafana_is_led_to_its_files_in_a_folder_with_an_odd_name(host):
    folder = host.folder / """50% of: "it's" #1; $HOME ü😀"""
    (host.folder / "grafana/conf").mkdir(parents=True)
    (host.folder / "grafana/conf/defaults.ini").touch()
    (host.folder / "grafana/bin").mkdir()
    (host.folder / "grafana/bin/grafana").touch(0o755)
    (host.folder / "bin/grafana").symlink_to("../grafana/bin/grafana")
    out = host.admit("setup", "--dir", folder, "--listen=prometheus=[::]:9191").out

    (command,) = (shlex.split(line) for line in out.splitlines() if "--homepath" in line)
    assert command[-2] == f"--homepath={host.folder}/grafana"
    assert re.search(
        r"^ +ADMIT_GRAFANA=http://(?!0\.|127\.|localhost)\S+:3000 \S*prometheus ", out, re.M
    )
    assert re.search(r"--web.external-url=http://(?!\[::|127\.|localhost)\S+:9191 ", out)
    ini = configparser.ConfigParser(interpolation=None)
    ini.read(command[-1].removeprefix("--config="), "utf-8")
    values = {key: text.strip('"') for part in ini.values() for key, text in part.items()}
    assert values["admin_password"] == f"$__file{{{folder}/grafana/admin.password}}"
    assert json.loads(Path(values["default_home_dashboard_path"]).read_text())["panels"]
    dashboards, sources = (
        yaml.safe_load(Path(values["provisioning"], kind, "admit.yml").read_text())
        for kind in ("dashboards", "datasources")
    )
    path = dashboards["providers"][0]["options"]["path"]
    assert path == f"{folder}/grafana/dashboards".replace("$", "$$")
    assert sources["datasources"][0]["url"] == "http://[::1]:9191"
    assert sources["datasources"][1]["url"] == "http://127.0.0.1:9093"


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "words"),
    [
        (["--listen", "3001"], {}, 2, "names no service"),
        (["--listen", "grafna=:3001"], {}, 2, "did you mean grafana?"),
        (["--servers"], {}, 2, "add --user"),
        (["--dir", "lab[1]"], {}, 2, "misread the '['"),
        (["--dir", "ssh_config/lab"], {}, 125, "can't write"),
        ([], {"ADMIT_HOSTS": "node1:19400"}, 125, "the exporters' in --listen"),
        (["--user"], {"ADMIT_REDIS_URL": "redis://:hidden@127.0.0.1"}, 2, "as redis_url"),
        (["--user", "--listen", "grafana=3001"], {}, 2, "add --servers"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(host, arguments, variables, status, words):
    before = set(host.folder.rglob("*"))
    line = host.refuses("setup", *arguments, status=status, env={"ADMIT_HOSTS": "a"} | variables)
    assert words in line
    assert "hidden" not in line
    assert {path.name for path in set(host.folder.rglob("*")) - before} == {"0.out", "0.err"}
