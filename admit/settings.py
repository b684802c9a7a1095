"""Settings: a flag, then an `ADMIT_*` variable, then the user's config file, then the system's."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

from admit.errors import BadRequest, ConfigError
from admit.util.data import Frozen
from admit.util.files import read_toml
from admit.util.parsing import named, one_of, parse_label, parse_limit, parse_period
from admit.util.text import Say, quoted
from admit.util.units import Size, parse_size

SYSTEM_CONFIG = Path("/etc/admit/config.toml")
OUTAGE_MODES = ("local", "wait", "fail")
MAX_HOSTS_NAMED = 1000
_LISTS = ("ignore_processes", "hosts", "on")


def _xdg_folder(variable: str, default: str) -> Path:
    folder = os.environ.get(variable, "")
    return Path(folder if os.path.isabs(folder) else os.path.expanduser(default)) / "admit"


def user_config() -> Path:
    return _xdg_folder("XDG_CONFIG_HOME", "~/.config") / "config.toml"


class Settings(Frozen):
    """What one process is configured with; docs/jobs/reference.md describes each setting."""

    redis_url: str | None = field(default=None, repr=False)  # it may hold a password
    lock_dir: Path = Path("/tmp/admit")
    host: str = field(default_factory=lambda: os.uname().nodename)
    ttl: float = 30.0
    namespace: str = "default"
    on_outage: str = "local"
    state_dir: Path = field(default_factory=lambda: _xdg_folder("XDG_STATE_HOME", "~/.local/state"))
    lasting_dir: Path | None = None
    driver_timeout: float = 10.0
    half_life: str | None = None
    """As typed. It stands in for the policy key of that name where there is no Redis."""
    simulate: str | None = None
    max_used: Size | None = None
    ignore_processes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    ssh: str = "ssh"
    remote_admit: str | None = None
    on_start: str | None = None
    on_end: str | None = None
    exporter_password: str | None = field(default=None, repr=False)
    invited_by: str | None = None
    """The account whose invitation the user has confirmed, and whose new passwords they follow."""
    url_is_from_file: bool = field(default=False, compare=False)
    """Not a setting: whether a later reading of the config files could give a newer `redis_url`."""

    @property
    def lasting_folder(self) -> Path:
        """Where the host keeps what must outlast a reboot. Each claim folder has its own."""
        parts = self.lock_dir.parts[2 if self.lock_dir.is_relative_to("/tmp") else 1 :]
        name = "admit" if parts == ("admit",) else "-".join(["admit", *parts])
        return self.lasting_dir or Path("/var/tmp", name[-200:])


def load_settings(warn: Say | None = None, /, **flags: object) -> Settings:
    """Read the settings. A flag that is None was not given; an empty value is the default.

    Without `warn` it passes over unknown names. That is for admit's own processes, which must
    look after a running job whatever is typed into a file meanwhile.
    """
    if warn:
        _refuse_misspelt_variables()
    system = _from_file(SYSTEM_CONFIG, warn)
    given = system | _from_file(user_config(), warn)
    url_in_file = given.get("redis_url")
    for key in PARSERS:
        if (variable := f"ADMIT_{key.upper()}") in os.environ:
            given[key] = variable, os.environ[variable]
        if flags.get(key) is not None:
            given[key] = key, flags[key]
    try:
        values = {
            key: named(source, PARSERS[key], text)
            for key, (source, value) in given.items()
            if (text := str(value).strip())
        }
        if "half_life" in values and given["half_life"] is not system.get("half_life"):
            values["half_life"] = _own_half_life(values["half_life"], system, warn)
    except BadRequest as error:
        raise ConfigError(error.cause, error.fix) from None
    from_file = url_in_file is not None and url_in_file is given["redis_url"]
    return Settings(**values, url_is_from_file=from_file)


def as_variables(settings: Settings) -> dict[str, str]:
    """The variables that give a process of admit's own these settings, in whatever folder."""
    variables = {}
    left_out = {"exporter_password", "invited_by", *["redis_url"] * settings.url_is_from_file}
    for key in PARSERS.keys() - left_out:
        value = getattr(settings, key)
        if isinstance(value, float):
            value = f"{value:f}s"
        elif isinstance(value, tuple):
            value = ",".join(value)
        elif key == "simulate" and value and os.path.exists(value):
            value = os.path.abspath(value)
        variables[f"ADMIT_{key.upper()}"] = str(value or "")
    return variables


def settings_in(path: Path) -> dict[str, str]:
    """What one config file sets, as text, whatever the variables and flags say."""
    return {key: str(value).strip() for key, (_, value) in _from_file(path, None).items()}


def _from_file(path: Path, warn: Say | None) -> dict[str, tuple[str, object]]:
    given: dict[str, tuple[str, object]] = {}
    for written, value in (read_toml(path) or {}).items():
        key = written.strip().lower().replace("-", "_")
        if isinstance(value, Mapping) and not PARSERS.keys().isdisjoint({key, *value}):
            raise ConfigError(
                f"{path}: settings have no sections", f"remove {quoted(f'[{written}]')}"
            )
        if key not in PARSERS:
            if warn and (meant := _key_meant(key, value)):
                raise ConfigError(
                    f"{path}: unknown key {quoted(written)}", f"did you mean {meant}?"
                )
            if warn:  # it may be a later release's, which shares the file
                warn(f"warning: {path}: unknown key {quoted(written)}, which this release ignores")
            continue
        if key in given:
            raise ConfigError(f"{path}: {key} is set twice", "keep one")
        if key in _LISTS and isinstance(value, list):
            value = ",".join(map(str, value))
        if isinstance(value, list | bool):
            raise ConfigError(f"{path}: {key} takes one value", f'write {key} = "..."')
        given[key] = f"{path}: {key}", value
    return given


def _key_meant(unknown: str, value: object) -> str | None:
    """The known key that an unknown one is nearly, or that its value can only be for."""
    import difflib

    if re.match(r"(rediss?|redis\+sentinel|unix)://", str(value)) or unknown.startswith("redis"):
        return "redis_url"
    name = re.sub(r"^admit_|\W", "", unknown)
    return next(iter(difflib.get_close_matches(name, PARSERS, n=1, cutoff=0.75)), None)


def _refuse_misspelt_variables() -> None:
    """Refuse one like ADMIT_REDIS_URI. Jobs have many others, so it must be a near miss."""
    for variable in os.environ:
        name = variable.removeprefix("ADMIT_").lower()
        if variable.startswith("ADMIT_") and name not in PARSERS and os.environ[variable]:
            import difflib

            for meant in difflib.get_close_matches(name, PARSERS, n=1, cutoff=0.85):
                fix = f"did you mean ADMIT_{meant.upper()}?"
                raise ConfigError(f"unknown variable {quoted(variable)}", fix)


def _folder(text: str) -> Path:
    if "\0" in text:
        raise BadRequest(f"{quoted(text)} is not a path", "name a folder")
    return Path(os.path.abspath(os.path.expanduser(text)))


def _ttl(text: str) -> float:
    if (seconds := parse_limit(text)) < 1:
        raise BadRequest(f"{quoted(text)} is too short to renew in time", "use 1s or more")
    return seconds


def _half_life(text: str) -> str:
    if text.lower() != "none":
        parse_period(text)
    return text.lower()


def _own_half_life(
    own: str, system: Mapping[str, tuple[str, object]], warn: Say | None
) -> str | None:
    """A user's own `half_life`, unless it would fade their use faster than the host's does."""
    source, value = system.get("half_life", ("", ""))
    hosts = named(source, _half_life, str(value)) if value else None
    shortest = parse_period(hosts if hosts and hosts != "none" else "1d")
    if own == "none" or parse_period(own) >= shortest:
        return own
    if warn:
        warn(f"your half_life of {own} is not used, since only {SYSTEM_CONFIG} can shorten it")
    return hosts


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", text):
        raise BadRequest(
            f"{quoted(text)} won't do", "use up to 64 letters, digits, '.', '_' or '-'"
        )
    return text


def _program_names(text: str) -> tuple[str, ...]:
    names = (os.path.basename(parse_label(name)) for name in re.split(r"[,;\n]", text))
    return tuple(filter(None, names))


def parse_hosts(text: str) -> tuple[str, ...]:
    """Names for `ssh`, each once. None could pass for an option of ssh's."""
    names = tuple(dict.fromkeys(re.findall(r"[^\s,;]+", text)))
    if len(names) > MAX_HOSTS_NAMED:
        raise BadRequest(f"that is {len(names):,} hosts", f"name at most {MAX_HOSTS_NAMED:,}")
    for name in names:
        if not is_host_name(name):
            raise BadRequest(f"{quoted(name)} is not a host", "write names like node1,node2")
    return names


def is_host_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.@:-]{0,252}", name, re.ASCII))


def _command(text: str) -> str:
    if "\0" in text:
        raise BadRequest(f"{quoted(text)} is not a command", "take the null character out")
    return text


PARSERS: dict[str, Callable[[str], Any]] = {
    "redis_url": str,
    "lock_dir": _folder,
    "lasting_dir": _folder,
    "host": parse_label,
    "ttl": _ttl,
    "namespace": _namespace,
    "on_outage": one_of(*OUTAGE_MODES),
    "state_dir": _folder,
    "driver_timeout": parse_limit,
    "half_life": _half_life,
    "simulate": str,
    "max_used": parse_size,
    "ignore_processes": _program_names,
    "hosts": parse_hosts,
    "on": parse_hosts,
    "ssh": _command,
    "remote_admit": _command,
    "on_start": _command,
    "on_end": _command,
    "exporter_password": str,
    "invited_by": str,
}
