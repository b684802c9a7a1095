"""systemd user units, as files.

Machines that share a home folder all see every unit in it. So each unit is one machine's, by its
name and by a condition, and disabling it leaves the others alone.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from admit.errors import AdmitError, BadRequest
from admit.manage.setup.choices import this_machine
from admit.manage.setup.owned_files import write_owned
from admit.manage.setup.services import Service
from admit.settings import user_config
from admit.util.spawning import answer_of
from admit.util.text import Say, quoted


def units_folder() -> Path:
    """Where the user's systemd looks. It has never seen an XDG_CONFIG_HOME that .bashrc sets.

    With no systemd to ask, it goes by this shell.
    """
    try:
        lines = answer_of("systemctl", "--user", "show-environment", seconds=10).splitlines()
    except AdmitError:
        return user_config().parent.with_name("systemd") / "user"
    theirs = {name: _unquoted(value) for name, _, value in (line.partition("=") for line in lines)}
    config = theirs.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(config):
        config = os.path.join(theirs.get("HOME") or Path.home(), ".config")
    return Path(config, "systemd/user")


def _unquoted(value: str) -> str:
    """`systemctl` writes a value with spaces or the like as $'...'."""
    return re.sub(r"\\(.)", r"\1", value[2:-1]) if value.startswith("$'") else value


def unit_name(service: str) -> str:
    return f"admit-{service}-{re.sub('[%~]', '_', this_machine())}.service"


def is_enabled(service: str) -> bool:
    return _link(service).is_symlink()


def write_units(services: Sequence[Service], say: Say) -> None:
    """Write and enable them. That is done here, as `systemctl` needs systemd to be running."""
    texts = {units_folder() / unit_name(service.name): _text(service) for service in services}
    write_owned(units_folder() / f".admit-{this_machine()}.json", texts, say)
    for service in services:
        if not is_enabled(service.name):
            _link(service.name).parent.mkdir(exist_ok=True)
            _link(service.name).symlink_to(f"../{unit_name(service.name)}")


def _link(service: str) -> Path:
    return units_folder() / "default.target.wants" / unit_name(service)


def _text(service: Service) -> str:
    # The condition is a pattern, in which a first ! or | has a meaning too.
    host = re.sub(r"[^\w.-]", r"\\\g<0>", os.uname().nodename).replace("%", "%%")
    # `admit server --stop` must stop Redis for good.
    restart = "on-failure" if service.name == "redis" else "always"
    variables = (f"{name}={value}" for name, value in sorted(service.environment.items()))
    lines = [
        "# Written by `admit setup --user`. To change it, use `systemctl --user edit`.",
        "[Unit]",
        f"Description={service.name} for admit",
        f"ConditionHost={host}",
        "",
        "[Service]",
        *(f"Environment={_word(variable)}" for variable in variables),
        f"ExecStart={_command_line(service.command)}",
        f"Restart={restart}",
        "RestartSec=5s",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def _command_line(command: Sequence[str]) -> str:
    if re.search(r"""["'\\$]""", command[0]):  # systemd takes these only in an argument
        command = ["/usr/bin/env", *command]
    return " ".join(_word(word.replace("$", "$$")) for word in command)


def _word(text: str) -> str:
    if not text.isprintable():
        raise BadRequest(f"a unit can't hold {quoted(text)}", "use a name of printable characters")
    text = text.replace("%", "%%")
    if re.fullmatch(r"[\w./:=-]+", text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
