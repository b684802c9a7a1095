import click

from admit.cli.options import open_machine, setting_options
from admit.errors import AdmitError
from admit.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(short_help="Check the driver, the claim folder and Redis.")
@setting_options()
def doctor() -> int:
    """Check the driver, the claim folder and Redis, and say how to fix each problem.

    The exit status is 125 if there is a problem, and 0 if there are only warnings.

    \b
    Example:
      admit doctor
    """
    from admit.doctor import PROBLEM, examine

    status = 0
    with open_machine() as machine:
        for subject, level, text in examine(machine):
            click.echo(
                f"{click.style(level.ljust(8), _COLOURS[level])}{subject:8}{printable(text)}"
            )
            if level == PROBLEM:
                status = AdmitError.exit_status
    return status
