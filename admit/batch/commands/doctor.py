"""`admit doctor`'s checks for submitted jobs: outliving a logout, and each host of `--on`."""

from collections.abc import Iterator, Sequence

import admit
from admit.batch.hosts import ssh, systemd
from admit.batch.hosts.pool import pool_terms
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Finding, Findings


def check_logout(machine: Machine) -> Findings:
    warnings: list[str] = []
    if systemd.way_out(warnings.append):
        yield OK, "submitted jobs outlive your login, in a systemd scope of their own"
    elif warnings:
        yield WARNING, systemd.WARNING


def examine_hosts(machine: Machine, addresses: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    """Each host's findings, with its address. The hosts are examined side by side."""
    if not machine.has_redis:
        fix = machine.way_to_join() or "run `admit server`, and give every host its redis_url"
        yield machine.settings.host, Finding("redis", PROBLEM, f"--on needs Redis; {fix}")
    terms = pool_terms(machine)
    replies = ssh.on_each(lambda to: ssh.ask(machine.settings, to, "doctor", **terms), addresses)
    names: dict[str, str] = {}
    for address, reply in zip(addresses, replies, strict=True):
        if isinstance(reply, AdmitError):
            yield address, Finding("ssh", PROBLEM, str(reply).removeprefix(f"{address}: "))
            continue
        text = f"it logs in, and its name in the pool is {reply['host']}"
        yield address, Finding("ssh", OK, text)
        if (first := names.setdefault(reply["host"], address)) != address:
            text = f"{first} has that name too, so only one gets jobs; set host on one of them"
            yield address, Finding("ssh", WARNING, text)
        version, same = reply["version"], reply["version"] == admit.__version__
        text = version if same else f"it has {version}; install {admit.__version__} there, as here"
        yield address, Finding("admit", OK if same else PROBLEM, text)
        yield from ((address, Finding(*finding)) for finding in reply["findings"])
