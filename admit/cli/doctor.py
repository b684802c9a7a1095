import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from admit.cli.options import command, open_machine, refuse_together
from admit.errors import AdmitError, BadRequest
from admit.util.declare import PATH, flag, option, repeatable
from admit.util.text import printable

if TYPE_CHECKING:
    from admit.manage.doctor.findings import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@command("Check the driver, the claim folder and Redis.")
@flag("--self-test", "Open a CUDA context on each free device, under a lease.")
@option("--capture", "FILE", "Write this machine as a simulator file, for a bug report.", type=PATH)
@repeatable("--on", "HOSTS", "Check these hosts through SSH instead: node1,node2 or any.")
@flag("--monitoring", "Check Prometheus instead, and send a test alert through Alertmanager.")
@option("--prometheus", "URL", "With --monitoring: its address.  [as `admit setup` chose]")
@option("--alertmanager", "URL", "With --monitoring: its address.  [the one Prometheus knows]")
def doctor(
    self_test: bool,
    capture: str | None,
    on: tuple[str, ...],
    monitoring: bool,
    prometheus: str | None,
    alertmanager: str | None,
) -> int:
    """Check the driver, the claim folder and Redis, and say how to fix each problem.

    The exit status is 125 if there is a problem, and 0 if there are only warnings.

    \b
    Examples:
      admit doctor
      admit doctor --self-test
      admit doctor --on any
      admit doctor --monitoring
    """
    if monitoring:
        refuse_together(monitoring=True, self_test=self_test, capture=capture, on=on)
        return _check_monitoring(prometheus, alertmanager)
    if prometheus is not None or alertmanager is not None:
        raise BadRequest("--prometheus and --alertmanager go with --monitoring", "add that")
    from admit.batch.commands.doctor import check_logout, examine_hosts
    from admit.batch.commands.submission import hosts_meant
    from admit.manage.doctor.capture import capture as write_capture
    from admit.manage.doctor.examine import Check, examine
    from admit.manage.doctor.self_test import self_test as test_devices

    if on and (self_test or capture):
        raise BadRequest("--self-test and --capture are for this host", "leave out --on")
    further: dict[str, Check] = {"logout": check_logout}
    if capture:
        further["capture"] = functools.partial(write_capture, path=Path(capture))
    if self_test:
        further["cuda"] = test_devices
    with open_machine() as machine:
        if hosts := hosts_meant(machine.settings, on) if on else ():
            return _print(examine_hosts(machine, hosts), max(map(len, hosts)) + 2)
        return _print(("", finding) for finding in examine(machine, further))


def _check_monitoring(prometheus: str | None, alertmanager: str | None) -> int:
    from admit.manage.doctor.monitoring.examine import examine_monitoring
    from admit.manage.doctor.monitoring.web import WebServer

    given = {"Prometheus": prometheus, "Alertmanager": alertmanager}
    servers = [
        None if typed is None else WebServer.at(name, typed) for name, typed in given.items()
    ]
    with open_machine() as machine:
        return _print(("", finding) for finding in examine_monitoring(machine, *servers))


def _print(findings: Iterable[tuple[str, "Finding"]], host_width: int = 0) -> int:
    """Print each with its host, and return the exit status."""
    from admit.manage.doctor.findings import PROBLEM

    status = 0
    for host, (subject, level, text) in findings:
        verdict = click.style(level.ljust(8), _COLOURS[level])
        click.echo(f"{verdict}{printable(f'{host:{host_width}}{subject:8}{text}')}")
        if level == PROBLEM:
            status = AdmitError.exit_status
    return status
