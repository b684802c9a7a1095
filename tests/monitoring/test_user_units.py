"""`admit setup --user`. systemd checks the units, and a stand-in runs their commands."""

import os
import re
import subprocess
import sys

import pytest

from admit.manage.setup import units
from admit.manage.setup.services import Service
from support import ROOT, until
from support.installing import Environment, pip

from .programs import output_of
from .prometheus import ask, series
from .setting_up import free_addresses, listen_flags, prepare, stop_units, write_program

ODD = """50%h of "it's" #1; $HOME ü"""


@pytest.fixture
def host(host):
    yield prepare(host)
    stop_units(host)
    host.admit("server", "--stop")


def enabled(host):
    wanted = host.folder / "config/systemd/user/default.target.wants"
    return {path.name.split("-")[1]: path.resolve(strict=True) for path in wanted.iterdir()}


def uninstall_monitoring(host):
    host.env["PATH"] = str(host.folder / "bin")
    for name in "prometheus", "prometheus-alertmanager":
        (host.folder / "bin" / name).unlink()


def verify(host, *files, **variables):
    variables |= {"XDG_RUNTIME_DIR": str(host.folder), "HOME": str(host.folder)}
    command = "systemd-analyze", "--user", "--man=no", "verify", *files
    return output_of(*command, env=host.env | variables)


@pytest.mark.timeout(300)
def test_a_lab_runs_from_a_wheel_with_no_checkout(host, tmp_path):
    pip("wheel", "--no-deps", "-w", tmp_path, ROOT)
    environment = Environment(tmp_path / "env", borrow=True)
    environment.install(*tmp_path.glob("admit-*.whl"))
    config = host.folder / "config/admit/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('hosts = ["alice@node1"]\n')
    (host.folder / "ssh_config").write_text("Host node1\n  HostName 127.0.0.1\n")
    at = free_addresses("exporter", "redis", "prometheus", "alertmanager", "grafana")
    folder = host.folder / ODD
    flags = "--user", "--servers", "--dir", folder, "--data", folder / "data", *listen_flags(at)
    setup = host.spawn(environment.programs / "admit", "setup", *flags)
    assert setup.ends(180) == 0, setup.err

    files = enabled(host)
    assert files.keys() == {"exporter", "redis", "prometheus", "alertmanager"}
    assert "no grafana on PATH" in setup.err
    assert re.findall(r"http://\S+", setup.out) == [f"http://{at['exporter']}/"]
    assert "admit-" not in verify(host, *files.values())
    written = [*files.values(), *(path for path in folder.rglob("*.yml"))]
    for text in (path.read_text() for path in written):
        assert f"{ROOT}/admit" not in text
        assert f"{ROOT}/deploy" not in text
    assert f"ExecStart={environment.programs}/admit-exporter " in files["exporter"].read_text()
    assert f"enable-linger {os.geteuid()}" in (host.folder / "loginctl.log").read_text()
    assert len(list(folder.glob("grafana/dashboards/*.json"))) == 3

    host.hold("train")
    rules = until(lambda: ask(at["prometheus"], "rules"))["groups"]
    shipped = "".join(
        (ROOT / "admit/monitoring" / f"{n}.yml").read_text() for n in ("alerts", "recording")
    )
    names = re.findall(r"^ *- (?:alert|record): (\S+)", shipped, re.M)
    assert sorted(rule["name"] for group in rules for rule in group["rules"]) == sorted(names)
    redis_up = 'admit_source_up{source="redis"} == 1'
    ((labels, _),) = until(lambda: series(at["prometheus"], redis_up), 90)
    assert labels["host"] == host.name
    assert labels["instance"] == at["exporter"].replace("127.0.0.1", "node1")
    (told,) = until(lambda: ask(at["prometheus"], "alertmanagers")["activeAlertmanagers"])
    assert told["url"].startswith(f"http://{at['alertmanager']}/")

    # A later run restarts the same services with no flag, and reports one that a typo stops.
    (folder / "alertmanager.yml").write_text("rout: {}")
    said = host.admit("setup", "--user", status=125).err
    assert "alertmanager did not start; see `journalctl --user-unit admit-alertmanager-" in said
    for service in ("exporter", "redis", "prometheus"):
        assert f"{service} listens on {at[service]}" in said
    assert host.running("train").end is None


def test_a_unit_takes_over_a_detached_redis_and_leaves_the_config_file_alone(host):
    host.env["ADMIT_SIMULATE"] = "0"
    address = free_addresses("redis")["redis"]
    host.admit("server", "--detach", "--listen", address)
    host.admit("policy", "set", "max_gpus", "3")
    config = host.folder / "config/admit/config.toml"
    config.write_text(mine := config.read_text().replace("127.0.0.1", "localhost"))

    said = host.admit("setup", "--user").err
    assert f"redis listens on {address}" in said
    assert "only this machine can reach Redis" in said
    assert list(enabled(host)) == ["redis"]
    assert config.read_text() == mine
    assert '"max_gpus": 3' in host.admit("policy", "show", "--json").out
    assert re.search(r":(\w{48})@", mine)[1] not in enabled(host)["redis"].read_text() + said

    moved = free_addresses("redis")
    host.admit("setup", "--user", *listen_flags(moved))
    assert f"@{moved['redis']}/" in config.read_text()
    assert '"max_gpus": 3' in host.admit("policy", "show", "--json").out


def test_with_no_systemd_to_reach_it_fails_and_changes_nothing(host):
    write_program(host, "systemctl", "echo Failed to connect to bus >&2; exit 1")
    line = host.refuses("setup", "--user", "--servers", *listen_flags(free_addresses("redis")))
    assert "nothing is started" in line
    assert "connect to bus); log in" in line
    assert not (host.folder / "config").exists()
    assert "only if it has your XDG_CONFIG_HOME" in host.refuses("setup", "--user")
    assert list(host.folder.rglob("admit-exporter-*.service")), "they start at the next login"


def test_with_the_pools_redis_elsewhere_it_needs_a_server_to_start(host, make_redis):
    write_program(host, "loginctl", "echo Access denied >&2; exit 1")
    config = host.folder / "config/admit/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(mine := f'redis_url = "{make_redis(password="secret").url}"')
    uninstall_monitoring(host)
    assert "nothing is started" in host.refuses("setup", "--user", "--servers")

    address = free_addresses("exporter")
    done = host.admit("setup", "--user", "--public", *listen_flags(address))
    assert "`loginctl enable-linger " in done.err
    assert done.out == f"Next:\n- Open the page at http://{address['exporter']}/\n"
    host.admit("setup", "--user")
    assert list(enabled(host)) == ["exporter"]
    assert f"{address['exporter']} --public" in enabled(host)["exporter"].read_text()
    assert config.read_text() == mine


def test_a_server_that_answers_once_and_dies_has_not_started(host):
    host.env |= {"ADMIT_SIMULATE": "0", "ADMIT_HOSTS": "node1"}
    at = free_addresses("redis", "grafana")
    uninstall_monitoring(host)
    address = f"('127.0.0.1', {at['grafana'].split(':')[1]})"
    once = f"from http.server import *; HTTPServer({address}, BaseHTTPRequestHandler)"
    write_program(host, "grafana", f'exec {sys.executable} -c "{once}.handle_request()"')
    done = host.admit("setup", "--user", "--servers", *listen_flags(at), status=125)
    assert "grafana stopped just after it started; see `journalctl" in done.err
    assert f"redis listens on {at['redis']}" in done.err
    assert at["grafana"] not in done.out + done.err


def test_a_taken_port_is_named(host, make_redis):
    taken = f"127.0.0.1:{make_redis().port}"
    line = host.refuses("setup", "--user", f"--listen=exporter={taken}")
    assert f"can't listen on {taken}: Address already in use; free it, or add --listen" in line


def test_in_a_shared_home_each_unit_starts_on_one_machine(host, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", host.env["XDG_CONFIG_HOME"])
    here, files = os.uname(), {}
    for name in (here.nodename, "other", "*", "!other", "%H", "a b/c"):
        monkeypatch.setattr(
            os, "uname", lambda name=name: os.uname_result([*here[:1], name, *here[2:]])
        )
        units.write_units([Service("exporter", None, ["/bin/true"])], pytest.fail)
        files[name] = units.units_folder() / units.unit_name("exporter")
    assert len(set(files.values())) == len(files)
    assert "admit-" not in verify(host, *files.values())

    def starts_here(file):
        condition = re.search("^ConditionHost=.*", file.read_text(), re.M)[0]
        command = ["systemd-analyze", "condition", condition]
        return subprocess.run(command, capture_output=True).returncode == 0

    assert [name for name, file in files.items() if starts_here(file)] == [here.nodename]


def test_systemd_reads_odd_names_as_they_are(host, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", host.env["XDG_CONFIG_HOME"])
    (program := host.folder / ODD).symlink_to(sys.executable)
    units.write_units([Service("exporter", None, [str(program), "a\\n"], {"A": ODD})], pytest.fail)
    dump = verify(host, *enabled(host).values(), SYSTEMD_LOG_LEVEL="debug")
    assert f"Environment: A={ODD}\n" in dump
    # It shows the words as a shell would take them. It turns $$ into $ only when it runs them.
    line = re.search(r"Command Line: /usr/bin/env (.*)", dump)[1]
    words = output_of("sh", "-c", f"printf '%s\\n' {line}").replace("$$", "$")
    assert words.splitlines() == [str(program), "a\\n"]


def test_units_go_where_the_users_systemd_looks(host, monkeypatch):
    """That systemd has never seen what .bashrc sets."""
    write_program(host, "systemctl", """echo "HOME=\\$'/home/a b'\"""")
    monkeypatch.setenv("PATH", host.env["PATH"])
    monkeypatch.setenv("XDG_CONFIG_HOME", "/scratch/config")
    assert str(units.units_folder()) == "/home/a b/.config/systemd/user"
