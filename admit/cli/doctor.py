import functools
from pathlib import Path

import click

from admit.cli.options import command, open_machine
from admit.errors import AdmitError, BadRequest
from admit.util.declare import PATH, flag, option, repeatable
from admit.util.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@command("Check the driver, the claim folder and Redis.")
@flag("--self-test", "Open a CUDA context on each free device, under a lease.")
@option("--capture", "FILE", "Write this machine as a simulator file, for a bug report.", type=PATH)
@repeatable("--on", "HOSTS", "Check these hosts through SSH instead: node1,node2 or any.")
def doctor(self_test: bool, capture: str | None, on: tuple[str, ...]) -> int:
    """Check the driver, the claim folder and Redis, and say how to fix each problem.

    The exit status is 125 if there is a problem, and 0 if there are only warnings.

    \b
    Examples:
      admit doctor
      admit doctor --self-test
      admit doctor --on any
    """
    from admit.batch.commands.doctor import check_logout, examine_hosts
    from admit.batch.commands.submission import hosts_meant
    from admit.manage.doctor.capture import capture as write_capture
    from admit.manage.doctor.examine import Check, examine
    from admit.manage.doctor.findings import PROBLEM
    from admit.manage.doctor.self_test import self_test as test_devices

    if on and (self_test or capture):
        raise BadRequest("--self-test and --capture are for this host", "leave out --on")
    further: dict[str, Check] = {"logout": check_logout}
    if capture:
        further["capture"] = functools.partial(write_capture, path=Path(capture))
    if self_test:
        further["cuda"] = test_devices
    status = 0
    with open_machine() as machine:
        hosts = hosts_meant(machine.settings, on) if on else ()
        here = (("", finding) for finding in examine(machine, further))
        width = max((len(host) + 2 for host in hosts), default=0)
        for host, (subject, level, text) in examine_hosts(machine, hosts) if hosts else here:
            verdict = click.style(level.ljust(8), _COLOURS[level])
            click.echo(f"{verdict}{printable(f'{host:{width}}{subject:8}{text}')}")
            if level == PROBLEM:
                status = AdmitError.exit_status
    return status
