"""The `admit-exporter` command."""

import contextlib
import logging
import os
import signal
import sys
import time
from typing import NoReturn

import click

import admit
from admit.errors import AdmitError
from admit.settings import Settings, load_settings
from admit.util.address import is_loopback
from admit.util.declare import flag, option
from admit.util.parsing import named
from admit.util.speech import speaker
from admit.util.text import printable
from admit.util.threads import start_thread
from admit_exporter import options as flags

_log = logging.getLogger("admit_exporter")


@click.command(
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    }
)
@click.version_option(admit.__version__, prog_name="admit-exporter", message="%(prog)s %(version)s")
@option("--listen", "HOST:PORT", "Where to serve.", default="127.0.0.1:19400")
@option("--interval", "TIME", "How often to read the GPUs and Redis.", default="10s")
@option("--idle-after", "TIME", "A lease with no work for this long is stale.", default="30m")
@option(
    "--critical-xids",
    "LIST",
    "XIDs that take a GPU out of service, or none.",
    default=flags.CRITICAL_XIDS,
)
@flag("--dcgm-names", "Also serve dcgm-exporter's names, units and labels.")
@flag("--no-page", "Serve neither the page at / nor /status.json.")
@flag("--public", "Ask for no password beyond loopback.")
@option("--tls-cert", "FILE", "Serve HTTPS with this certificate.")
@option("--tls-key", "FILE", "The certificate's key.")
@option("--tls-client-ca", "FILE", "Require a client certificate from this CA.")
def cli(
    listen: str,
    interval: str,
    idle_after: str,
    critical_xids: str,
    dcgm_names: bool,
    no_page: bool,
    public: bool,
    tls_cert: str | None,
    tls_key: str | None,
    tls_client_ca: str | None,
) -> None:
    """Serve this host's GPUs, leases and queue to Prometheus, and to `admit status --all`.

    A browser gets a read-only page at /, of the whole pool if there is a Redis. Beyond
    loopback, the page and the metrics need the password that `admit setup` names.

    It needs no root, and reads the same settings as admit: $ADMIT_REDIS_URL, $ADMIT_LOCK_DIR,
    $ADMIT_HOST and the config files.

    \b
    Examples:
      admit-exporter --listen 0.0.0.0:19400
      ADMIT_SIMULATE=4 admit-exporter          try it with no GPU
    """
    address = named("--listen", flags.parse_listen, listen)
    options = flags.Options(
        interval=named("--interval", flags.parse_interval, interval),
        idle_after=named("--idle-after", flags.parse_idle_after, idle_after),
        critical_xids=named("--critical-xids", flags.parse_xids, critical_xids),
        dcgm_names=dcgm_names,
    )
    settings = load_settings(lambda warning: _log.warning("%s", warning))

    from admit_exporter.exporter import Exporter
    from admit_exporter.login import Login
    from admit_exporter.page.routes import Page
    from admit_exporter.server import HttpServer, tls_context

    exporter = Exporter(settings, options)
    page = None if no_page else Page(exporter.status)
    # A client's certificate is a credential too.
    login = None if public or tls_client_ca or is_loopback(address.host) else Login(settings)
    tls = tls_context(tls_cert, tls_key, tls_client_ca)
    server = HttpServer(address, tls, exporter.snapshot, page, login)
    if login and not login.passwords:
        _log.warning("other machines are refused; set exporter_password, or add --public")
    try:
        due = time.monotonic()
        exporter.cycle()  # early scrapes wait in the backlog, and so get a whole snapshot
        start_thread("server", lambda: server.serve_forever(poll_interval=3600))
        start_thread("invitation", lambda: _keep_invitation_current(settings, options.interval))
        simulated = " (simulated GPUs)" if settings.simulate else ""
        and_page = f" and the page at {server.url}/" if page else ""
        _log.info("serving %s/metrics%s%s", server.url, simulated, and_page)
        while True:
            # After a slow cycle there is no catching up, and still a pause.
            due = max(due + options.interval, time.monotonic() + options.interval / 2)
            time.sleep(max(due - time.monotonic(), 0))
            exporter.cycle()
    finally:
        logging.disable()  # the sources would report their helper's end as a fault
        exporter.close()


def _keep_invitation_current(settings: Settings, interval: float) -> NoReturn:
    """With a shared home, this gives a new password to a host that SSH has not reached."""
    from admit.manage.inviting import renew

    while True:
        with contextlib.suppress(AdmitError, OSError):
            renew(settings)
        time.sleep(interval)


class _Stop(BaseException):
    """SIGTERM or SIGINT."""


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"admit-exporter: {printable(record.message)}"


class _NeverBlocking(logging.StreamHandler):  # type: ignore[type-arg]
    def handle(self, record: logging.LogRecord) -> bool:
        write = super().handle
        speaker.speak(lambda: write(record))
        return True


def main() -> NoReturn:
    handler = _NeverBlocking()
    handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    status = 0
    try:
        cli.main(prog_name="admit-exporter", standalone_mode=False)
        if sys.stdout:
            sys.stdout.flush()
    except _Stop:
        pass
    except AdmitError as error:
        _log.error("%s", error)
        status = error.exit_status
    except click.UsageError as error:
        _log.error(
            "%s; see `admit-exporter --help`", " ".join(error.format_message().split()).rstrip(".")
        )
        status = 2
    except OSError as error:
        _log.error("%s; check disk space, permissions and `ulimit -a`", error.strerror or error)
        status = AdmitError.exit_status
    speaker.finish(2.0)
    os._exit(status)  # a source's thread may be stuck in a call that never returns


def _stop(number: int, frame: object) -> NoReturn:
    for other in (signal.SIGTERM, signal.SIGINT):
        signal.signal(other, signal.SIG_IGN)
    raise _Stop
