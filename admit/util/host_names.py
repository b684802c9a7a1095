"""Putting hosts' names in order, and into a sentence."""

import re
from collections.abc import Sequence

_MOST_NAMED = 3


def natural_order(host: str) -> list[tuple[str, int]]:
    """A sort key by which node2 comes before node10."""
    return [(word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d{0,18})", host)]


def listed(hosts: Sequence[str], last_word: str = "and") -> str:
    """As in `a, b and c`, or `a, b and 6 more`."""
    if len(hosts) > _MOST_NAMED:
        hosts = [*hosts[: _MOST_NAMED - 1], f"{len(hosts) - _MOST_NAMED + 1} more"]
    return f"{', '.join(hosts[:-1])} {last_word} {hosts[-1]}" if hosts[1:] else "".join(hosts)


def is_host(typed: str, host: str) -> bool:
    """Whether a name means this host, in any letter case and with or without its domain."""
    typed, host = typed.lower(), host.lower()
    return host == typed or host.startswith(f"{typed}.") or typed.startswith(f"{host}.")
