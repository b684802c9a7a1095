"""The monitoring folder: what Prometheus, Alertmanager and Grafana read.

Its files are those of `admit/monitoring`, with this lab's addresses and paths put in.
"""

import json
import secrets
from pathlib import Path

from admit.manage.exporter_password import exporter_passwords, with_exporter_password
from admit.manage.setup.choices import Choices
from admit.manage.setup.owned_files import write_owned
from admit.manage.setup.targets import ScrapeTarget, targets_of
from admit.monitoring import SHIPPED
from admit.settings import Settings
from admit.util.address import reached_from_here
from admit.util.files import read_small_text, write_private
from admit.util.text import Say, counted

PROMETHEUS_CONFIG = "prometheus/prometheus.yml"
ALERTMANAGER_CONFIG = "alertmanager.yml"
GRAFANA_CONFIG = "grafana/grafana.ini"
GRAFANA_PASSWORD = "grafana/admin.password"
EXPORTER_PASSWORD = "exporter.password"


def write_folder(settings: Settings, choices: Choices, say: Say) -> None:
    choices.check_folder()
    folder = choices.folder
    targets = targets_of(settings, choices.addresses["exporter"], say)
    texts = {folder / name: text for name, text in _texts(choices, targets).items()}
    # Alertmanager's settings will hold the chat's secret address.
    changed = write_owned(folder / ".written.json", texts, say, [folder / ALERTMANAGER_CONFIG])
    if not (folder / GRAFANA_PASSWORD).exists():
        write_private(folder / GRAFANA_PASSWORD, secrets.token_hex(24))
    choices.remember_for_folder()
    done = f"wrote {counted(len(changed), 'file')} in" if changed else "nothing to change in"
    say(f"{done} {folder}, for {counted(len(targets), 'host')}")


def write_exporter_password(settings: Settings, choices: Choices) -> None:
    """Put the exporters' password where Prometheus and people find it. One is made if need be."""
    password = exporter_passwords(with_exporter_password(settings))[0]
    if read_small_text(path := choices.folder / EXPORTER_PASSWORD) != password:
        write_private(path, password)


def has_example_receivers(folder: Path) -> bool:
    """Whether Alertmanager's settings are still as they were shipped, and so reach nobody."""
    return (folder / ALERTMANAGER_CONFIG).read_bytes() == _shipped("alertmanager.yml").encode()


def _texts(choices: Choices, targets: list[ScrapeTarget]) -> dict[str, str]:
    prometheus, alertmanager = (
        reached_from_here(choices.addresses[name]) for name in ("prometheus", "alertmanager")
    )
    # Grafana takes a single $ for the start of a variable.
    dashboards = str(choices.folder / "grafana/dashboards").replace("$", "$$")
    return {
        PROMETHEUS_CONFIG: _shipped("prometheus.yml")
        .replace("alertmanager:9093", _yaml(alertmanager))
        .replace("/run/secrets/", "../"),
        "prometheus/recording.yml": _shipped("recording.yml"),
        "prometheus/alerts.yml": _shipped("alerts.yml"),
        "prometheus/targets.yml": _targets_text(targets),
        ALERTMANAGER_CONFIG: _shipped("alertmanager.yml"),
        GRAFANA_CONFIG: _grafana_settings(choices),
        "grafana/provisioning/datasources/admit.yml": _shipped("provisioning/datasources/admit.yml")
        .replace("http://prometheus:9090", _yaml(f"http://{prometheus}"))
        .replace("http://alertmanager:9093", _yaml(f"http://{alertmanager}")),
        "grafana/provisioning/dashboards/admit.yml": _shipped(
            "provisioning/dashboards/admit.yml"
        ).replace("/etc/grafana/admit", _yaml(dashboards)),
        **{
            f"grafana/dashboards/{path.name}": _shipped(f"dashboards/{path.name}")
            for path in sorted(SHIPPED.glob("dashboards/*.json"))
        },
    }


def _shipped(name: str) -> str:
    return (SHIPPED / name).read_text(encoding="utf-8")


def _yaml(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)  # a JSON string is one in YAML too


def _targets_text(targets: list[ScrapeTarget]) -> str:
    lines = [
        "# Written by `admit setup` from the setting hosts. Prometheus notices a change by itself.",
        "# For other hosts, add a file like this one beside it, named targets-NAME.yml.",
    ]
    for address, instance in targets:
        lines.append(f"- targets: [{_yaml(address)}]")
        if instance != address:
            lines.append(f"  labels: {{instance: {_yaml(instance)}}}")
    return "\n".join(lines) + "\n"


def _grafana_settings(choices: Choices) -> str:
    # Without the three quotes, a # or ; in a path would begin a comment.
    folder, address = choices.folder, choices.addresses["grafana"]
    return f'''\
[server]
http_addr = {address.host}
http_port = {address.port}

[paths]
provisioning = """{folder}/grafana/provisioning"""

[security]
# Of the user admin. Grafana reads it only at its first start.
admin_password = """$__file{{{folder / GRAFANA_PASSWORD}}}"""

[dashboards]
default_home_dashboard_path = """{folder}/grafana/dashboards/fleet.json"""
'''
