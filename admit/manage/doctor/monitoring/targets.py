"""Whether Prometheus scrapes every host of the pool."""

import ipaddress
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from admit.errors import StoreError
from admit.machine.machine import Machine
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.manage.doctor.monitoring.web import WebServer, data_of, labels_of
from admit.manage.setup.choices import DEFAULT_ADDRESSES
from admit.manage.setup.targets import targets_of
from admit.util.text import counted, say_nothing
from admit.views.fleet import fleet_status

JOB = "admit"
_ADD = "add it to `hosts` and run `admit setup`, or add it to Prometheus's targets"
_CAUSES = {
    r"status 40[13]": (
        "it refuses Prometheus's password",
        "give that host the pool's redis_url, and Prometheus today's exporter.password, "
        "which `admit setup` writes",
    ),
    r"password file|basic auth": (
        "Prometheus can't read exporter.password",
        "run `admit setup` or deploy/make-secrets, which write it",
    ),
    r"connection refused": (
        "nothing listens there",
        "start its exporter with `admit setup --user` or deploy/install-host, "
        "and see that it has --listen 0.0.0.0:PORT",
    ),
    r"lookup |no such host": ("that name does not resolve", "correct it in `hosts` or the targets"),
    r"deadline exceeded|timeout|no route|unreachable": (
        "it does not answer",
        "see that the machine is up, and that its firewall lets Prometheus in",
    ),
    r"tls:|x509|https|reset by peer|\bEOF": (
        "it and Prometheus disagree about TLS",
        "match the job's scheme and tls_config to the exporter's flags",
    ),
}
"""By a pattern in the error of Prometheus's last scrape, the cause and the fix."""


def check_targets(prometheus: WebServer, machine: Machine) -> Findings:
    listed = machine.settings.hosts and targets_of(
        machine.settings, DEFAULT_ADDRESSES["exporter"], say_nothing
    )
    pool = {target.instance.host: [target.address.host] for target in listed or ()}
    if machine.has_redis:
        try:
            # A name that only has waiters may be a container's.
            known = (host for host in fleet_status(machine).hosts if host.devices or host.read_at)
            pool = {host.host: [] for host in known} | pool
        except StoreError as error:
            yield WARNING, f"only the setting hosts says who is in the pool, since {error}"
    yield from judge_targets(
        data_of(prometheus, "targets", state="active")["activeTargets"],
        labels_of(prometheus, "admit_exporter_build_info"),
        labels_of(prometheus, "instance:admit_last_seen_timestamp_seconds:max"),
        pool,
    )


def judge_targets(
    targets: Iterable[Mapping[str, Any]],
    exporters: Collection[Mapping[str, str]],
    seen: Collection[Mapping[str, str]],
    pool: Mapping[str, Collection[str]],
) -> Findings:
    """`exporters` has the labels of those that answer, and `seen` of those that ever have.

    `pool` has each host that should be scraped, with any other names for it.
    """
    host_at = {labels.get("instance"): labels.get("host", "") for labels in (*seen, *exporters)}
    answering = {labels.get("instance") for labels in exporters}
    ours = [target for target in targets if target["labels"].get("job") == JOB]
    if not ours:
        if jobs := sorted({labels.get("job", "") for labels in exporters}):
            yield PROBLEM, f"the exporters' job is {jobs[0]}; name it {JOB}, as the alerts expect"
        else:
            fix = "set `hosts` and run `admit setup`, or list the GPU hosts in targets.yml"
            yield PROBLEM, f"Prometheus has no target in the job {JOB}; {fix}"
        return
    scraped, good = set(), 0
    for target in ours:
        instance, url = target["labels"]["instance"], urlsplit(target["scrapeUrl"])
        names = [host_at.get(instance), re.sub(r":\d+$", "", instance).strip("[]"), url.hostname]
        scraped |= {_short(name) for name in names if name}
        where = f"{names[0] or names[1]} at {url.netloc}"
        if trouble := _trouble_of(target, instance in answering):
            yield WARNING if target["health"] == "unknown" else PROBLEM, f"{where}: {trouble}"
        else:
            good += 1
    missing = [h for h, others in pool.items() if scraped.isdisjoint(map(_short, [h, *others]))]
    for host in missing:
        yield PROBLEM, f"{host} is in the pool, but Prometheus does not scrape it; {_ADD}"
    if good:
        yield OK, f"Prometheus reads {good} of {counted(len(ours) + len(missing), 'host')}"


def _trouble_of(target: Mapping[str, Any], is_exporter: bool) -> str | None:
    error = target["lastError"]
    if target["health"] == "unknown":
        return "it has not been scraped yet; run this again in a minute"
    if target["health"] != "up":
        what = re.sub(r'^Get ".*?": ', "", error)  # a host's name must not match a pattern
        known = ("; ".join(told) for key, told in _CAUSES.items() if re.search(key, what, re.I))
        return next(known, f"its scrape fails ({what}); see that admit-exporter has that port")
    if "host" in target["labels"]:
        return "the target's label host hides the exporter's; take that label off"
    return None if is_exporter else "what answers is not admit-exporter; correct the port"


def _short(name: str) -> str:
    """A host's name without its domain, which one list may have and another not."""
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.lower().partition(".")[0]
