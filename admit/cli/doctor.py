import functools
from pathlib import Path

import click

from admit.cli.options import open_machine, setting_options
from admit.errors import AdmitError
from admit.util.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(short_help="Check the driver, the claim folder and Redis.")
@click.option(
    "--self-test", is_flag=True, help="Open a CUDA context on each free device, under a lease."
)
@click.option(
    "--capture",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write this machine as a simulator file, for a bug report.",
)
@setting_options()
def doctor(self_test: bool, capture: Path | None) -> int:
    """Check the driver, the claim folder and Redis, and say how to fix each problem.

    The exit status is 125 if there is a problem, and 0 if there are only warnings.

    \b
    Examples:
      admit doctor
      admit doctor --self-test
    """
    from admit.manage.doctor.capture import capture as write_capture
    from admit.manage.doctor.examine import Check, examine
    from admit.manage.doctor.findings import PROBLEM
    from admit.manage.doctor.self_test import self_test as test_devices

    further: dict[str, Check] = {}
    if capture:
        further["capture"] = functools.partial(write_capture, path=capture)
    if self_test:
        further["cuda"] = test_devices
    status = 0
    with open_machine() as machine:
        for subject, level, text in examine(machine, further):
            click.echo(
                f"{click.style(level.ljust(8), _COLOURS[level])}{subject:8}{printable(text)}"
            )
            if level == PROBLEM:
                status = AdmitError.exit_status
    return status
