import os

import click

from admit.cli.options import open_machine
from admit.errors import AdmitError, BadRequest
from admit.util.declare import flag, option
from admit.util.speech import say


@click.command(short_help="Run a Redis for the pool, without root.")
@option("--listen", "HOST:PORT", "Where to listen; remembered for next time.  [127.0.0.1:19379]")
@flag("--detach", "Return once it is up, and leave it running.")
@flag("--stop", "Stop the one that is running.")
@flag("--keep-config", "Don't put its URL in your config file.")
def server(listen: str | None, detach: bool, stop: bool, keep_config: bool) -> None:
    """Run the redis-server or valkey-server on PATH, and put its URL in your config file.

    It gets a generated password with only the rights that admit needs, an append-only file and no
    eviction. You become the admin of a pool that has none. Stopping it ends no job.
    `admit setup --user` has it start at boot.

    \b
    Examples:
      admit server --detach                          for this machine
      admit server --detach --listen 0.0.0.0:19379   for several
    """
    from admit.job.signals import Interrupts
    from admit.manage.redis_server import Server, parse_listen, stop_process
    from admit.settings import user_config
    from admit.util.address import is_loopback
    from admit.util.parsing import named

    if stop and (listen or detach or keep_config):
        raise BadRequest("--stop takes no other option", "give it alone")
    address = None if listen is None else named("--listen", parse_listen, listen)
    redis = Server(open_machine().settings, address)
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
        if not detach and process.wait():
            raise AdmitError("Redis has failed", f"see {redis.log}")
    finally:
        if not leave_running:
            stop_process(process)
