import codecs
import os
import sys

import click

from admit.cli.options import open_machine
from admit.errors import AdmitError
from admit.util.declare import flag
from admit.util.speech import say, speaker
from admit.util.text import printable

_LONGEST_ANSWER = 100


@click.command(short_help="Join the pool that this host is set up for.")
@click.argument("publisher", required=False)
@flag("-y --yes", "Don't ask.")
def join(publisher: str | None, yes: bool) -> None:
    """Show the pool that an admin has published on this host, ask, and put it in your config file.

    Nothing is connected to until you say yes. You then follow that admin's changes of the pool's
    password without being asked. If several people have published a pool, name the one you mean.

    \b
    Examples:
      admit join
      admit join --yes NAME    in a script, and only if NAME published it
    """
    from admit.manage.joining import Joining, NoInvitation, choose_invitation, present_pool
    from admit.settings import user_config

    try:
        invitation = choose_invitation(open_machine().settings, publisher)
    except NoInvitation as error:
        if publisher or not (present := present_pool()):
            raise
        say(f"{present}; {error.cause}")
        return
    joining = Joining.of(invitation)
    if joining.needs_confirming:
        _confirm(joining.rows(), yes)
    joining.try_it()
    if joining.changes:
        kept = ", and what it replaces is now a comment" if joining.save() else ""
        say(f"you are in the pool at {invitation.url.address}; it is in {user_config()}{kept}")
    else:
        say(str(present_pool()))
    for name in "redis_url", "namespace":
        value = getattr(invitation, name)
        if os.environ.get(variable := f"ADMIT_{name.upper()}", value) != value:
            say(f"{variable} overrides that file; unset it to use this pool")


def _confirm(rows: list[tuple[str, str]], yes: bool) -> None:
    speaker.finish()
    for name, value in rows:
        click.echo(f"{name:15}{printable(value)}", err=True)
    if yes:
        return
    click.echo("Join this pool? [y/N] ", nl=False, err=True)
    typed = b""
    try:
        typed = sys.stdin.buffer.readline(_LONGEST_ANSWER) if sys.stdin else b""
    finally:
        if not (os.isatty(0) and typed.endswith(b"\n")):  # else the terminal has ended the line
            click.echo(err=True)
    if typed.removeprefix(codecs.BOM_UTF8).strip().lower() not in (b"y", b"yes"):
        raise AdmitError("you have not joined", "answer y, or add --yes")
