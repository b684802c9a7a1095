"""The exporters that Prometheus scrapes, from the setting `hosts`."""

import ipaddress
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from admit.errors import AdmitError, ConfigError
from admit.settings import Settings, user_config
from admit.util.address import Address, reached_from_here
from admit.util.spawning import answer_of
from admit.util.text import Say, quoted

_SSH_SECONDS = 10
_MOST_AT_ONCE = 8


class ScrapeTarget(NamedTuple):
    address: Address
    instance: Address
    """Its name in alerts: the host as the admin wrote it, which may be an alias that SSH knows."""


def targets_of(settings: Settings, exporter: Address, say: Say) -> list[ScrapeTarget]:
    """One for each machine in `hosts`, or this machine if that is empty."""
    if not settings.hosts:
        fix = f'put hosts = "node1,node2" in {user_config()}, and run this again'
        say(f"warning: no hosts are set, so Prometheus will scrape only this machine; {fix}")
        return [
            ScrapeTarget(reached_from_here(exporter), Address(os.uname().nodename, exporter.port))
        ]
    names = [_name_in(destination) for destination in settings.hosts]
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        ssh_options = list(pool.map(lambda host: _ssh_options(settings, host), settings.hosts))
    targets: dict[Address, ScrapeTarget] = {}
    for name, options in zip(names, ssh_options, strict=True):
        address = Address(options.get("hostname", name), exporter.port)
        target = ScrapeTarget(address, Address(name, exporter.port))
        if (first := targets.setdefault(address, target).instance.host) != name:
            say(f"warning: {first} and {name} are both at {address.host}, which is scraped once")
        elif "proxyjump" in options or "proxycommand" in options:
            say(f"warning: SSH reaches {name} by a proxy, but Prometheus must reach {address}")
    if exporter.family != (ipv6 := Address("::", exporter.port)).family and any(
        address.family == ipv6.family for address in targets
    ):
        say(f"the exporter of a host with an IPv6 address must listen on {ipv6}")
    return list(targets.values())


def _name_in(destination: str) -> str:
    name = destination.rpartition("@")[2]
    if not name or (":" in name and not _is_ipv6(name)):
        raise ConfigError(
            f"hosts: {quoted(destination)} is not a name that ssh takes",
            "write HOST or USER@HOST; SSH's port goes in ~/.ssh/config, the exporters' in --listen",
        )
    return name


def _is_ipv6(name: str) -> bool:
    try:
        ipaddress.IPv6Address(name)
    except ValueError:
        return False
    return True


def _ssh_options(settings: Settings, destination: str) -> dict[str, str]:
    """What the user's SSH settings say of a destination. `ssh -G` connects to nothing.

    Empty where there is no ssh, and so no alias either.
    """
    try:
        if not shutil.which((ssh := shlex.split(settings.ssh))[0]):
            return {}
        said = answer_of(*ssh, "-G", "--", destination, seconds=_SSH_SECONDS)
    except (AdmitError, ValueError):
        raise ConfigError(
            f"can't learn the address of {destination}",
            f"see what `{settings.ssh} -G {destination}` says",
        ) from None
    return dict(line.split(" ", 1) for line in said.splitlines() if " " in line)
