"""Where the services listen and keep their files: as given now, else as last time."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from admit.errors import BadRequest
from admit.manage.redis_server import DEFAULT_PORT as REDIS_PORT
from admit.manage.setup.records import add_to_record, read_record
from admit.settings import Settings, user_config
from admit.util.address import EVERY_INTERFACE, LOOPBACK, Address, parse_address
from admit.util.text import choose_from, quoted

MONITORING = "prometheus", "alertmanager", "grafana"
# Prometheus and Alertmanager have no password, so they stay on loopback.
DEFAULT_ADDRESSES = {
    "exporter": Address(EVERY_INTERFACE, 19400),
    "redis": Address(EVERY_INTERFACE, REDIS_PORT),
    "prometheus": Address(LOOPBACK, 9090),
    "alertmanager": Address(LOOPBACK, 9093),
    "grafana": Address(EVERY_INTERFACE, 3000),
}
# Prometheus takes the first three for a pattern, and Grafana a brace for part of a variable.
_NOT_IN_A_FOLDER = "*?[\\{}"


def parse_addresses(texts: Iterable[str]) -> dict[str, Address]:
    """Read each `SERVICE=HOST:PORT`."""
    addresses = {}
    for text in texts:
        name, equals, address = text.partition("=")
        if not equals:
            raise BadRequest(f"{quoted(text)} names no service", "write grafana=0.0.0.0:3001")
        if (service := name.strip().lower()) not in DEFAULT_ADDRESSES:
            fix = choose_from(service, DEFAULT_ADDRESSES)
            raise BadRequest(f"there is no service {quoted(name)}", fix)
        addresses[service] = parse_address(address, DEFAULT_ADDRESSES[service].port)
        if not addresses[service].port:
            raise BadRequest(f"{service} needs a fixed port", "give one other than 0")
    return addresses


def parse_folder(text: str) -> Path:
    if not text.strip():
        raise BadRequest("that is empty", "name a folder")
    return Path(os.path.abspath(os.path.expanduser(text)))


def this_machine() -> str:
    """Part of the name of each file that is this machine's own, since a home may be shared."""
    return quote(os.uname().nodename, safe="")


@dataclass(frozen=True)
class Choices:
    folder: Path
    """The monitoring folder."""
    data: Path
    """Where Prometheus, Alertmanager and Grafana keep their databases."""
    exporter: Address
    """Where this machine's exporter listens."""
    addresses: Mapping[str, Address]
    """What the monitoring folder is written for. Of the exporters' address only the port counts."""
    given: Mapping[str, Address]
    """The addresses that were given in this run."""
    is_public: bool
    """Whether this machine's exporter asks for no password."""
    _machine_record: Path

    @classmethod
    def of(
        cls,
        settings: Settings,
        folder: Path | None,
        data: Path | None,
        given: Mapping[str, Address],
        public: bool | None,
    ) -> "Choices":
        record = settings.state_dir / f"setup-{this_machine()}.json"
        last = read_record(record)
        folder = folder or Path(last.get("folder") or user_config().with_name("monitoring"))
        data = data or Path(last.get("data") or settings.state_dir / f"monitoring-{this_machine()}")
        exporter = given.get("exporter") or _addresses_in(record)["exporter"]
        addresses = _addresses_in(folder / ".addresses.json") | dict(given)
        is_public = last.get("public") == "True" if public is None else public
        return cls(folder, data, exporter, addresses, given, is_public, record)

    def check_folder(self) -> None:
        text = str(self.folder)
        for character in text:
            if character in _NOT_IN_A_FOLDER or not character.isprintable():
                cause = f"the servers would misread the {character!r} in {quoted(text)}"
                raise BadRequest(cause, "name another folder with --dir")

    def remember_for_machine(self) -> None:
        entries = {"folder": self.folder, "data": self.data, "exporter": self.exporter}
        add_to_record(self._machine_record, entries | {"public": self.is_public})

    def remember_for_folder(self) -> None:
        """Keep the addresses in the folder, so that any machine rewrites it alike."""
        entries = {name: self.addresses[name] for name in ("exporter", *MONITORING)}
        add_to_record(self.folder / ".addresses.json", entries)


def _addresses_in(record: Path) -> dict[str, Address]:
    entries = read_record(record).items()
    return DEFAULT_ADDRESSES | parse_addresses(
        f"{name}={text}" for name, text in entries if name in DEFAULT_ADDRESSES
    )
