"""The command that runs each of a lab's services."""

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from admit.errors import AdmitError
from admit.manage.redis_server import find_program, find_redis
from admit.manage.setup.choices import Choices
from admit.manage.setup.monitoring import ALERTMANAGER_CONFIG, GRAFANA_CONFIG, PROMETHEUS_CONFIG
from admit.util.address import Address, reached_from_elsewhere, reached_from_here


@dataclass(frozen=True)
class Service:
    name: str
    address: Address
    command: list[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    ready_path: str = ""
    """What answers with 503 until the service is ready, if it has such a path."""

    @property
    def url(self) -> str:
        return _url_for_people(self.address)

    def for_shell(self) -> str:
        variables = (f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        return " ".join([*variables, shlex.join(self.command)])


def exporter(choices: Choices, variables: Mapping[str, str]) -> Service:
    command = [_own_program("admit-exporter"), "--listen", str(choices.exporter)]
    if choices.is_public:
        command.append("--public")
    return Service("exporter", choices.exporter, command, variables)


def redis(address: Address, variables: Mapping[str, str]) -> Service:
    """`admit server`, which remembers the address itself."""
    path = os.pathsep.join([os.path.dirname(find_redis()), os.defpath])
    command = [_own_program("admit"), "server", "--keep-config"]
    return Service("redis", address, command, {**variables, "PATH": path})


def prometheus(choices: Choices) -> Service:
    address = choices.addresses["prometheus"]
    command = [
        find_program("prometheus") or "prometheus",
        f"--config.file={choices.folder / PROMETHEUS_CONFIG}",
        f"--storage.tsdb.path={choices.data / 'prometheus'}",
        "--storage.tsdb.retention.time=90d",
        *_web_flags(address),
        "--enable-feature=expand-external-labels",  # as Prometheus 3 does anyway
    ]
    dashboards = grafana(choices)
    has_links = is_installed(dashboards) and reached_from_elsewhere(dashboards.address)
    environment = {"ADMIT_GRAFANA": _url_for_people(dashboards.address)} if has_links else {}
    return Service("prometheus", address, command, environment, "/-/ready")


def alertmanager(choices: Choices) -> Service:
    address = choices.addresses["alertmanager"]
    command = [
        find_program("alertmanager", "prometheus-alertmanager") or "alertmanager",
        f"--config.file={choices.folder / ALERTMANAGER_CONFIG}",
        f"--storage.path={choices.data / 'alertmanager'}",
        *_web_flags(address),
        "--cluster.listen-address=",  # else it opens a port to every machine, for its peers
    ]
    return Service("alertmanager", address, command, {}, "/-/ready")


def grafana(choices: Choices) -> Service:
    program = find_program("grafana")
    home = [f"--homepath={path}" for path in _grafana_homes(program)[:1]] if program else []
    command = [program or "grafana", "server", *home, f"--config={choices.folder / GRAFANA_CONFIG}"]
    data = choices.data / "grafana"
    paths = {"DATA": data, "LOGS": data / "log", "PLUGINS": data / "plugins"}
    environment = {f"GF_PATHS_{name}": str(path) for name, path in paths.items()}
    return Service("grafana", choices.addresses["grafana"], command, environment, "/api/health")


def monitoring_services(choices: Choices) -> list[Service]:
    return [prometheus(choices), alertmanager(choices), grafana(choices)]


def is_installed(service: Service) -> bool:
    return os.path.isabs(service.command[0])


def _url_for_people(address: Address) -> str:
    """For another machine, or for this one if no other can reach the service."""
    return f"http://{reached_from_elsewhere(address) or reached_from_here(address)}"


def _web_flags(address: Address) -> list[str]:
    """By the external URL, alertmanager.yml tells whether a link would open on another machine."""
    return [f"--web.listen-address={address}", f"--web.external-url={_url_for_people(address)}"]


def _grafana_homes(program: str) -> list[Path]:
    """Where Grafana's own files are: above its program in an archive, in share/ in a package."""
    prefix = Path(program).resolve().parent.parent
    places = prefix, prefix / "share/grafana"
    return [place for place in places if (place / "conf/defaults.ini").exists()]


def _own_program(name: str) -> str:
    """A command of this installation, though another may come first on PATH."""
    for neighbour in (sys.executable, os.path.realpath(sys.argv[0])):
        if (path := Path(neighbour).with_name(name)).is_file():
            return str(path)
    raise AdmitError(f"can't find {name} beside {sys.executable}", "install admit with pip")
