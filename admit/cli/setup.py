from typing import TYPE_CHECKING

import click

from admit.cli.options import command, open_machine
from admit.errors import AdmitError, BadRequest
from admit.util.declare import flag, option, repeatable
from admit.util.speech import say
from admit.util.text import printable

if TYPE_CHECKING:
    from admit.manage.setup.choices import Choices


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

    Run it again after an upgrade or a change of `hosts`. It remembers --dir, --listen, --data and
    --public, and replaces no file that you have edited.

    \b
    Examples:
      admit setup                     write the settings, and say how to use them
      admit setup --user --servers    on one machine
      admit setup --user              on each GPU host
    """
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
            _print([*_about_receivers(choices), *_about_starting(choices), *_about_use(choices)])
            return 0
        flags = click.get_current_context().meta.get("settings", {})
        chosen = install_services(machine, choices, servers, flags, say)
    failures = restart_services(machine.settings, chosen, say)
    if not (failures or choices.is_public) and any(s.name == "exporter" for s in chosen):
        path = choices.folder / monitoring.EXPORTER_PASSWORD
        say(f"the page's password, for any user name, is in {path}")
    for failure in failures:
        say(str(failure))
    if not failures and any(service.name in MONITORING for service in chosen):
        _print([*_about_receivers(choices, "`admit setup --user`"), *_about_use(choices)])
    return AdmitError.exit_status if failures else 0


def _about_receivers(choices: "Choices", then: str = "") -> list[str]:
    from admit.manage.setup.monitoring import ALERTMANAGER_CONFIG, has_example_receivers

    if not has_example_receivers(choices.folder):
        return []
    again = f", and run {then} again" if then else ""
    return [f"- Put your chat and mail server in {choices.folder / ALERTMANAGER_CONFIG}{again}."]


def _about_starting(choices: "Choices") -> list[str]:
    from admit.manage.setup.services import monitoring_services

    return [
        "- Start or restart the servers with `admit setup --user --servers`, or yourself:",
        *(f"    {service.for_shell()}" for service in monitoring_services(choices)),
    ]


def _about_use(choices: "Choices") -> list[str]:
    import os

    from admit.manage.setup.choices import DEFAULT_ADDRESSES
    from admit.manage.setup.monitoring import GRAFANA_PASSWORD
    from admit.util.address import reached_from_here

    port = choices.addresses["exporter"].port
    flag = "" if port == DEFAULT_ADDRESSES["exporter"].port else f" --listen exporter=:{port}"
    grafana = choices.addresses["grafana"]
    if reached_from_here(grafana) != grafana:
        grafana = grafana._replace(host=os.uname().nodename)
    return [
        f"- On each GPU host that has no exporter yet, run `admit setup --user{flag}`.",
        f"- Open http://{grafana}/ as admin, with the password in "
        f"{choices.folder / GRAFANA_PASSWORD}.",
    ]


def _print(steps: list[str]) -> None:
    for line in ("Next:", *steps):
        click.echo(printable(line))
