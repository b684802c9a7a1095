import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from admit.cli.options import flag_for, open_machine, refuse_together
from admit.errors import AdmitError, BadRequest
from admit.util.declare import flag, option
from admit.util.speech import say
from admit.util.units import parse_duration

if TYPE_CHECKING:
    from admit.settings import Settings

_USUAL_OVERLAP = 7 * 86400.0
_TIME_TO_SEND = 120.0
"""The old password works while the hosts get the new one, but for no longer than this."""


@click.command(short_help="Run a Redis for the pool, without root.")
@option("--listen", "HOST:PORT", "Where to listen; remembered for next time.  [127.0.0.1:19379]")
@flag("--detach", "Return once it is up, and leave it running.")
@flag("--stop", "Stop the one that is running.")
@flag("--keep-config", "Don't put its URL in your config file.")
@flag("--new-password", "Change the running one's password, here and on your `hosts`.")
@option("--overlap", "TIME", "How long the old one still works; 0 for none.  [7d]", parse_duration)
@flag("--end-old-password", "End the overlap now.")
@option("--send-password", "HOSTS", "Give it to hosts that have missed it: node1,node2 or any.")
def server(
    listen: str | None,
    detach: bool,
    stop: bool,
    keep_config: bool,
    new_password: bool,
    overlap: float | None,
    end_old_password: bool,
    send_password: str | None,
) -> int:
    """Run the redis-server or valkey-server on PATH, and put its URL in your config file.

    It gets a generated password with only the rights that admit needs, an append-only file and no
    eviction. You become the admin of a pool that has none. Stopping it ends no job.
    `admit setup --user` has it start at boot.

    \b
    Examples:
      admit server --detach                          for this machine
      admit server --detach --listen 0.0.0.0:19379   for several
      admit server --new-password                    both work for a week
      admit server --new-password --overlap 0        after closing a leaver's accounts
    """
    chores = {
        "stop": stop,
        "new_password": new_password,
        "end_old_password": end_old_password,
        "send_password": send_password is not None,
    }
    refuse_together(**chores)
    if (chore := next(filter(chores.get, chores), None)) and (listen or detach or keep_config):
        raise BadRequest(f"{flag_for(chore)} takes no option for starting", "give it alone")
    if overlap is not None and not new_password:
        fix = "add that, or end the present overlap with --end-old-password"
        raise BadRequest("--overlap is for --new-password", fix)
    if new_password:
        return _new_password(_USUAL_OVERLAP if overlap is None else overlap)
    if send_password is not None:
        return _send_again(send_password)
    if end_old_password:
        _end_old_password()
    else:
        _start_or_stop(listen, detach, stop, keep_config)
    return 0


def _start_or_stop(listen: str | None, detach: bool, stop: bool, keep_config: bool) -> None:
    from admit.job.signals import Interrupts
    from admit.manage.password_timer import watch
    from admit.manage.redis_server import Server, parse_listen, stop_process
    from admit.settings import user_config
    from admit.util.address import is_loopback
    from admit.util.parsing import named
    from admit.util.threads import start_thread

    address = None if listen is None else named("--listen", parse_listen, listen)
    settings = open_machine().settings
    redis = Server(settings, address)
    if stop:
        say("stopped Redis" if redis.stop() else "your server is not running")
        return
    Interrupts()
    process = redis.start(detach)
    leave_running = False
    try:
        if keep_config:
            say(f"Redis listens on {redis.address}")
        else:
            kept = ", and the one it had is now a comment" if redis.save_url() else ""
            say(f"Redis listens on {redis.address}; its URL is in {user_config()}{kept}")
        say(redis.who_is_admin())
        if is_loopback(redis.address.host):
            say("only this machine can reach it; for others, add --listen 0.0.0.0:PORT")
        if os.environ.get("ADMIT_REDIS_URL", redis.url) != redis.url:
            say("ADMIT_REDIS_URL overrides that file; unset it to use this server")
        leave_running = detach
        if not detach:
            start_thread("password", lambda: watch(settings))
            if process.wait():
                raise AdmitError("Redis has failed", f"see {redis.log}")
    finally:
        if not leave_running:
            stop_process(process)


def _new_password(overlap: float) -> int:
    from admit.manage.new_password import change_password, end_overlap, running_server
    from admit.manage.redis_server import Server
    from admit.settings import settings_in, user_config
    from admit.util.moments import format_moment

    settings, began = open_machine().settings, time.time()
    running_server(settings)
    change_password(settings, began + max(overlap, _TIME_TO_SEND))
    try:
        if not settings_in(user_config()).get("redis_url"):
            Server(settings).save_url()
        status = _send(settings, settings.hosts)
    finally:
        end_overlap(settings, began + overlap)
    if overlap:
        until = format_moment(began + overlap)
        say(f"the old one works until {until}; `admit server --end-old-password` ends it sooner")
    else:
        say("the old one no longer works, and its connections are closed")
    say(
        "users who came in by `admit join` follow by themselves, and others must run it; "
        "any account on a host with your invitation can read the new password"
    )
    if os.environ.get("ADMIT_REDIS_URL"):
        say("ADMIT_REDIS_URL overrides your config file; unset it to use the new password")
    return status


def _send_again(typed: str) -> int:
    from admit.manage.new_password import running_server
    from admit.settings import parse_hosts
    from admit.util.parsing import named

    settings = open_machine().settings
    if not (hosts := named("--send-password", parse_hosts, typed)):
        raise BadRequest("--send-password: the list is empty", "write node1,node2 or any")
    running_server(settings)
    return _send(settings, settings.hosts if typed.strip().lower() == "any" else hosts)


def _send(settings: "Settings", hosts: Sequence[str]) -> int:
    from admit.batch.hosts.password import send_password
    from admit.util.text import counted

    failures = send_password(settings, hosts)
    names = {host.casefold() for host in (settings.host, *hosts)}
    say(f"the new password is on {len(names) - len(failures)} of {counted(len(names), 'host')}")
    for failure in failures.values():
        say(str(failure))
    if failures:
        say(f"once that is mended, run `admit server --send-password {','.join(failures)}`")
    return AdmitError.exit_status if failures else 0


def _end_old_password() -> None:
    from admit.manage.new_password import end_overlap, running_server

    settings = open_machine().settings
    running_server(settings)
    end_overlap(settings, time.time())
    say("no old password works now, and their connections are closed")
