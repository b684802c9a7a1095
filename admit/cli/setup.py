from typing import TYPE_CHECKING

import click

from admit.cli.options import command, open_machine
from admit.errors import AdmitError, BadRequest
from admit.util.declare import flag, option, repeatable
from admit.util.speech import say
from admit.util.text import printable

if TYPE_CHECKING:
    from admit.manage.setup.choices import Choices
    from admit.manage.setup.services import Service


@command("Set up dashboards and alerts, and services that start at boot.")
@option("--dir folder", "DIR", "The monitoring folder.  [~/.config/admit/monitoring]")
@flag("--user", "Run this machine's services as systemd user units.")
@flag("--servers", "With --user: run Redis, Prometheus, Alertmanager and Grafana here.")
@repeatable(
    "--listen",
    "SERVICE=HOST:PORT",
    "For exporter, redis, prometheus, alertmanager or grafana.",
)
@option("--data", "DIR", "For the monitoring's databases.  [under state_dir]")
@click.option(
    "--public/--no-public",
    default=None,
    help="With --user: let anyone on the network read this exporter, with no password.",
)
def setup(
    folder: str | None,
    user: bool,
    servers: bool,
    listen: tuple[str, ...],
    data: str | None,
    public: bool | None,
) -> int:
    """Write the settings of Prometheus, Alertmanager and Grafana, for the machines in `hosts`.

    With --user, start this machine's exporter or servers, now and at each boot, without root.
    The exit status is 125 if one of them does not start.

    Run it again after an upgrade or a change of `hosts`. It remembers --dir, --listen, --data and
    --public, and replaces no file that you have edited.

    \b
    Examples:
      admit setup                     write the settings, and say how to use them
      admit setup --user --servers    on one machine
      admit setup --user              on each GPU host
    """
    from admit.manage.inviting import publish_for_lab
    from admit.manage.setup import monitoring
    from admit.manage.setup.choices import MONITORING, Choices, parse_addresses, parse_folder
    from admit.manage.setup.this_host import install_services, restart_services
    from admit.util.parsing import named

    addresses = named("--listen", parse_addresses, listen)
    if not user and (servers or "redis" in addresses):
        raise BadRequest(f"{'--servers' if servers else 'Redis'} is for user units", "add --user")
    with open_machine() as machine:
        choices = Choices.of(
            machine.settings,
            None if folder is None else named("--dir", parse_folder, folder),
            None if data is None else named("--data", parse_folder, data),
            addresses,
            public,
        )
        if not user:
            monitoring.write_folder(machine.settings, choices, say)
            monitoring.write_exporter_password(machine.settings, choices)
            choices.remember_for_machine()
            _print([*_about_receivers(choices), *_about_starting(choices), *_about_hosts(choices)])
            return 0
        flags = click.get_current_context().meta.get("settings", {})
        chosen = install_services(machine, choices, servers, flags, say)
    running, failures = restart_services(machine.settings, chosen, say)
    for failure in failures:
        say(str(failure))
    if failures:
        return AdmitError.exit_status
    if running and (published := publish_for_lab(machine.settings, servers)):
        say(published)
    steps = _about_opening(choices, running)
    if any(service.name in MONITORING for service in running):
        steps = [*_about_receivers(choices, "`admit setup --user`"), *steps, *_about_hosts(choices)]
    if steps:
        _print(steps)
    return 0


def _about_receivers(choices: "Choices", then: str = "") -> list[str]:
    from admit.manage.setup.monitoring import ALERTMANAGER_CONFIG, has_example_receivers

    if not has_example_receivers(choices.folder):
        return []
    again = f", and run {then} again" if then else ""
    return [f"- Put your chat and mail server in {choices.folder / ALERTMANAGER_CONFIG}{again}."]


def _about_starting(choices: "Choices") -> list[str]:
    from admit.manage.setup.services import is_installed, monitoring_services

    servers = monitoring_services(choices)
    port = choices.addresses["exporter"].port
    missing = ", ".join(service.name for service in servers if not is_installed(service))
    return [
        *[f"- Install what is not on PATH: {missing}."] * bool(missing),
        "- This has started nothing. Run `admit setup --user --servers`, or with no systemd:",
        *(f"    {service.for_shell()}" for service in servers),
        "    admit server --detach --listen 0.0.0.0:19379    # unless the pool has a Redis",
        f"    admit-exporter --listen 0.0.0.0:{port}    # on each GPU host",
    ]


def _about_hosts(choices: "Choices") -> list[str]:
    from admit.manage.setup.choices import DEFAULT_ADDRESSES

    port = choices.addresses["exporter"].port
    flag = "" if port == DEFAULT_ADDRESSES["exporter"].port else f" --listen exporter=:{port}"
    return [
        f"- On each GPU host that has no exporter yet, run `admit setup --user{flag}`.",
        "- Then check it all, and send a test alert, with `admit doctor --monitoring`.",
    ]


def _about_opening(choices: "Choices", running: list["Service"]) -> list[str]:
    from admit.manage.setup.monitoring import EXPORTER_PASSWORD, GRAFANA_PASSWORD

    steps = []
    for service in running:
        if service.name == "exporter":
            login = f" as any user, with the password in {choices.folder / EXPORTER_PASSWORD}."
            steps.append(f"- Open the page at {service.url}/{login * (not choices.is_public)}")
        elif service.name == "grafana":
            login = f"as admin, with the password in {choices.folder / GRAFANA_PASSWORD}"
            steps.append(f"- Open Grafana at {service.url}/ {login}.")
    return steps


def _print(steps: list[str]) -> None:
    for line in ("Next:", *steps):
        click.echo(printable(line))
