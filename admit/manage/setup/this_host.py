"""`admit setup --user`: which services this machine runs, and starting them."""

import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import replace

from admit.errors import AdmitError, BadRequest, DriverError, StoreError
from admit.machine.machine import Machine
from admit.manage.redis_server import Server
from admit.manage.setup import services, systemd
from admit.manage.setup.choices import DEFAULT_ADDRESSES, MONITORING, Choices
from admit.manage.setup.monitoring import write_exporter_password, write_folder
from admit.manage.setup.services import Service
from admit.manage.setup.units import is_enabled, units_folder, write_units
from admit.settings import Settings, as_variables, user_config
from admit.util.address import Address, check_can_listen, is_loopback
from admit.util.mounts import mount_of
from admit.util.text import Say

# The others are for a command's own requests, or hold a password.
_SERVICES_SETTINGS = (
    *("lock_dir", "lasting_dir", "host", "namespace", "state_dir", "half_life"),
    *("driver_timeout", "simulate", "max_used", "ignore_processes"),
)
_SECONDS_TO_LAST = 1.0
"""How long a service must go on after its first answer to count as started."""


def install_services(
    machine: Machine, choices: Choices, servers: bool, flags: Collection[str], say: Say
) -> list[Service]:
    """Write the units of this machine's services, and what those read.

    Once a service is enabled here, it is included without `servers`. `flags` names the settings
    that were given as flags.
    """
    settings = machine.settings
    if settings.redis_url and not settings.url_is_from_file:
        raise BadRequest(
            "a unit would not get the Redis URL that you gave by a variable or a flag",
            f"put it in {user_config()} as redis_url, and unset ADMIT_REDIS_URL",
        )
    own_pool = Server(settings).made(settings.redis_url or "")
    with_redis = own_pool or (servers and not settings.redis_url)
    monitoring = [s for s in services.monitoring_services(choices) if servers or is_enabled(s.name)]
    _refuse_idle_addresses(choices, with_redis, bool(monitoring))

    if servers and not with_redis and not any(map(services.is_installed, monitoring)):
        raise AdmitError(
            "nothing is started: the pool's Redis is elsewhere, "
            "and no prometheus, alertmanager or grafana is on PATH",
            "install them, or leave out --servers",
        )
    if with_redis:
        systemd.require_running()  # before redis_url is pointed at a Redis that could not start

    variables = _variables(settings, flags)
    chosen = []
    if with_redis:
        chosen.append(services.redis(_redis_address(settings, choices), variables))
    elif servers:
        say("redis_url names a Redis that is not this machine's, so none is started here")
    if is_enabled("exporter") or not (with_redis or monitoring) or _has_gpus(machine):
        chosen.append(services.exporter(choices, variables))
    for service in monitoring:
        if services.is_installed(service):
            chosen.append(service)
        else:
            say(f"warning: no {service.name} on PATH; install it, and run this with --servers")

    if not chosen:
        raise AdmitError("nothing is started", "put the programs of this machine's units on PATH")

    if monitoring:
        write_folder(settings, choices, say)
        _prepare_data(choices)
    if with_redis:
        _prepare_redis(settings, chosen[0].address, say)
        settings = replace(settings, redis_url=Server(settings).url)
    write_exporter_password(settings, choices)
    write_units(chosen, say)
    choices.remember_for_machine()
    return chosen


def restart_services(
    settings: Settings, chosen: list[Service], say: Say
) -> tuple[list[Service], list[AdmitError]]:
    """Start each anew, with today's code and settings. Return those that run, and the failures."""
    try:
        systemd.require_running()
    except AdmitError as error:
        doubt = ", where systemd looks only if it has your XDG_CONFIG_HOME"
        where = f"{units_folder()}{doubt if os.environ.get('XDG_CONFIG_HOME') else ''}"
        raise AdmitError(f"{error.cause}; the units are in {where}", error.fix) from None
    systemd.keep_lingering(say)
    started, running, failures = [], [], []
    for service in chosen:
        try:
            systemd.stop(service)
            if service.name == "redis":
                Server(settings).stop()  # one from `admit server --detach` hands over its data
            systemd.start(service)
            started.append(service)
        except AdmitError as failure:
            failures.append(failure)
    time.sleep(_SECONDS_TO_LAST if started else 0)
    for service in started:
        try:
            systemd.check_still_runs(service)
        except AdmitError as failure:
            failures.append(failure)
            continue
        running.append(service)
        say(f"{service.name} listens on {service.address}")
        if service.name == "redis":
            with contextlib.suppress(StoreError):  # it may still be loading its data
                say(Server(settings).who_is_admin())
    return running, failures


def _refuse_idle_addresses(choices: Choices, with_redis: bool, with_monitoring: bool) -> None:
    for name in choices.given:
        if name == "redis" and not with_redis:
            raise BadRequest("the pool's Redis does not run here", "leave out --listen redis")
        if name in MONITORING and not with_monitoring:
            raise BadRequest(f"{name} does not run here", "add --servers")


def _variables(settings: Settings, flags: Collection[str]) -> dict[str, str]:
    """What a unit needs to have these settings, since it lacks this shell's variables."""
    values = as_variables(settings)
    names = {f"ADMIT_{key.upper()}": key for key in _SERVICES_SETTINGS}
    variables = {n: values[n] for n, key in names.items() if n in os.environ or key in flags}
    folders = "XDG_CONFIG_HOME", "XDG_STATE_HOME"
    return variables | {name: os.environ[name] for name in folders if name in os.environ}


def _has_gpus(machine: Machine) -> bool:
    with contextlib.suppress(DriverError):
        return bool(machine.probe.read())
    return False


def _redis_address(settings: Settings, choices: Choices) -> Address:
    server = Server(settings)
    usual = server.address if server.is_configured else DEFAULT_ADDRESSES["redis"]
    return choices.given.get("redis", usual)


def _prepare_redis(settings: Settings, address: Address, say: Say) -> None:
    """Make its password and save its URL now. The unit writes to no config file at boot."""
    old, new = Server(settings), Server(settings, address)
    if not old.is_configured or old.address != address or not settings.redis_url:
        # A wrong address must not get into the URL, nor stop a Redis that works.
        ours = old.is_configured and old.address.port == address.port
        check_can_listen(
            address._replace(port=0) if ours else address, "add --listen redis=HOST:PORT"
        )
        old.stop()
        new.configure()
        new.save_url()
        say(f"the pool's URL is in {user_config()}; every machine of the pool needs that line")
    if is_loopback(address.host):
        say("only this machine can reach Redis; for others, add --listen redis=0.0.0.0:PORT")


def _prepare_data(choices: Choices) -> None:
    """Make the databases' folder. One that is on NFS is taken only if the admin has made it."""
    nearest = next(path for path in (choices.data, *choices.data.parents) if path.exists())
    if nearest != choices.data and mount_of(str(nearest)).kind.startswith("nfs"):
        raise BadRequest(
            f"{choices.data} is on NFS, where Prometheus can corrupt its database",
            "name a folder on a local disk with --data, or make that one yourself to accept it",
        )
    choices.data.mkdir(parents=True, exist_ok=True, mode=0o700)
