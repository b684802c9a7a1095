"""`admit status` for a terminal: every host's devices, the queue, and the submitted jobs."""

import functools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType

from admit.cli.render.columns import Columns, Line, Lines, Piece, wrap
from admit.util.text import counted
from admit.util.units import format_duration, format_size
from admit.views.schema import (
    DeviceStatus,
    HostStatus,
    LeaseStatus,
    RunnerStatus,
    Status,
    WaiterStatus,
)

_COLOURS: dict[str | None, str] = {
    "free": "green",
    "kept": "blue",
    "leased": "cyan",
    "busy": "yellow",
    "drained": "magenta",
    "unhealthy": "red",
    None: "dim",
}
_MOST_WAITERS_SHOWN = _MOST_RUNNERS_SHOWN = 30
# Shorter pauses are ordinary: an evaluation, or a checkpoint.
_IDLE_WORTH_SHOWING = 120.0
_UNKNOWN: Piece = ("-", "")

_size = functools.lru_cache(maxsize=4096)(format_size)


def render_status(status: Status) -> RenderableType:
    return Lines(functools.partial(_lines, status))


def _lines(status: Status, width: int) -> Iterator[Line]:
    now = time.time()
    if not status.hosts:
        yield from wrap([("No host is in this pool yet; start admit-exporter on each.", "")], width)
        yield from _runners(status.runners, width)
        return
    several = len(status.hosts) > 1
    title = _summary(status) if several else _heading(status.hosts[0], now)
    if status.queue:  # under --watch, the queue itself may be below the screen
        title[-1] = f"{title[-1][0]}, {_waiting(status.queue)}", title[-1][1]
    yield from wrap(title, width)
    devices = Columns(
        *("GPU", "MODEL", "STATE", "MEMORY", "UTIL", "WHO"),
        right=("MEMORY", "UTIL"),
        spare=("MODEL",),
    )
    waiters = {waiter.id: waiter for waiter in status.queue}
    for host in status.hosts:
        if several:
            devices.add((), [[], _heading(host, now)])
        for device in host.devices:
            devices.add(_cells(device), _who(device, waiters, now))
    yield from devices.lines(width)
    if status.queue:
        yield []
        yield from _queue(status.queue[:_MOST_WAITERS_SHOWN], several, now).lines(width)
    if more := sum(waiter.count for waiter in status.queue[_MOST_WAITERS_SHOWN:]):
        yield [(f"and {more} more; --json lists all", "")]
    yield from _runners(status.runners, width)


def _waiting(queue: Sequence[WaiterStatus]) -> str:
    """How many requests wait, with a warning where one submitted job may be counted twice."""
    places = {(waiter.user, waiter.host) for waiter in queue if waiter.job}
    may_repeat = len(places) > len({user for user, _ in places})
    warning = " (a job counts on each host that it is offered to)" if may_repeat else ""
    return f"{sum(waiter.count for waiter in queue)} waiting{warning}"


def _state(device: DeviceStatus) -> str | None:
    """A kept device is `free` in the JSON, but a newcomer can't count on it."""
    return "kept" if device.kept_for else device.state


def _summary(status: Status) -> Line:
    states = Counter(_state(device) for host in status.hosts for device in host.devices)
    parts = [f"{states[state]} {state or 'unknown'}" for state in _COLOURS if states[state]]
    silent = sum(host.silent for host in status.hosts)
    hosts = f"{len(status.hosts)} hosts" + (f" ({silent} silent):" if silent else ":")
    return [(hosts, "bold red" if silent else "bold"), (", ".join(parts) or "no known device", "")]


def _heading(host: HostStatus, now: float) -> Line:
    name = (f"{host.host}{' (simulated)' if host.simulated else ''}:", "bold")
    if host.read_at is None:
        return [name, ("no exporter, so only its leases and waiters are known", "yellow")]
    if host.silent:
        since = format_duration(round(now - host.read_at))
        return [name, (f"silent for {since}; the host or its exporter is down", "red")]
    if not host.devices:
        return [name, ("no GPU that can be read", "red")]
    states = Counter(map(_state, host.devices))
    kept = f", {states['kept']} kept" if states["kept"] else ""
    return [name, (f"{states['free']} of {len(host.devices)} free{kept}", "")]


def _cells(device: DeviceStatus) -> list[Piece]:
    used, total = device.memory_used_bytes, device.memory_total_bytes
    model = device.name and device.name.removeprefix("simulated ").removeprefix("NVIDIA ")
    ratio, state = device.utilization_ratio, _state(device)
    return [
        (device.label, ""),
        (f"MIG {device.profile}" if device.profile else model or "-", ""),
        (state or "unknown", _COLOURS.get(state, "")),
        (f"{'-' if used is None else _size(used)}/{_size(total)}", "") if total else _UNKNOWN,
        _UNKNOWN if ratio is None else (f"{ratio:.0%}", ""),
    ]


def _who(device: DeviceStatus, waiters: Mapping[str, WaiterStatus], now: float) -> list[Line]:
    who = [_lease(lease, now) for lease in device.leases]
    if keeper := waiters.get(device.kept_for or ""):
        named = _named(keeper.user, keeper.name)
        who.append([("for", ""), *named, (keeper.job or keeper.id, "dim")])
    if device.state != "leased" and device.reason:
        who.append([(device.reason, _COLOURS.get(device.state, ""))])
    return who


def _lease(lease: LeaseStatus, now: float) -> Line:
    line = [("+", "dim")] if lease.parent else []
    line += _named(lease.user, lease.name)
    if lease.share_bytes:
        line.append((f"share {_size(lease.share_bytes)}", ""))
    if lease.preemptible:
        line.append(("preemptible", "blue"))
    if lease.until:
        line.append((f"reserved, {format_duration(round(lease.until - now))} left", ""))
    elif lease.started_at:
        limit = f", ends within {_time_to(lease.ends_by, now)}" if lease.ends_by else ""
        line.append((format_duration(round(now - lease.started_at)) + limit, ""))
    line.append((lease.job or lease.id, "dim"))
    if lease.over_share:
        line.append((f"over its share: uses {_size(lease.memory_used_bytes or 0)}", "red"))
    quiet = round(lease.idle_seconds or 0)
    if lease.stale and lease.stale != "idle":
        line.append((f"stale: {lease.stale}", "red"))
    if lease.stale == "idle":
        line.append((f"stale: idle for {format_duration(quiet)}", "red"))
    elif quiet >= _IDLE_WORTH_SHOWING:
        line.append((f"idle for {format_duration(quiet)}", "yellow"))
    if lease.note:
        line.append((lease.note, "yellow"))
    return line


def _queue(queue: Sequence[WaiterStatus], with_hosts: bool, now: float) -> Columns:
    columns = Columns("WAITING", "FOR", "WHO, AND WHY", right=("FOR",))
    for waiter in queue:
        waited = format_duration(round(now - waiter.since))
        priority = "" if waiter.priority == "normal" else f" at {waiter.priority} priority"
        words = [*_named(waiter.user, waiter.name), (f"wants {waiter.wants}{priority}", "")]
        if with_hosts:
            words.append((f"on {waiter.host}", ""))
        if waiter.count > 1:
            words.append((f"and {waiter.count - 1} more like it", ""))
        if waiter.preemptible:
            words.append(("preemptible", "blue"))
        if waiter.start_by and waiter.start_by >= now + 1:  # else no holder is in its way
            words.append((f"could start within {_time_to(waiter.start_by, now)}", "cyan"))
        if waiter.reason:
            words.append((f"({waiter.reason})", "dim"))
        columns.add([(waiter.job or waiter.id, "dim"), (waited, "")], [words])
    return columns


def _runners(runners: Sequence[RunnerStatus], width: int) -> Iterator[Line]:
    """A line for each runner. The silent come first, so that a long list does not hide them."""
    if runners:
        yield []
    for runner in sorted(runners, key=lambda runner: not runner.silent)[:_MOST_RUNNERS_SHOWN]:
        yield from wrap(_runner(runner), width)
    if (more := len(runners) - _MOST_RUNNERS_SHOWN) > 0:
        yield [(f"and {counted(more, 'more runner')}; --json lists all", "")]


def _runner(runner: RunnerStatus) -> Line:
    counts = f"submitted to {runner.host}: {runner.queued} queued, {runner.running} running"
    if not runner.silent:
        return [(runner.user, "bold"), (counts, "")]
    return [
        (runner.user, "bold red"),
        (f"{counts};", "red"),
        (f"the runner has been silent for {format_duration(round(runner.silent_seconds))}.", "red"),
        (f"To restart it, {runner.user} runs `admit jobs` there,", "red"),
        ("or on a host that reaches it by SSH", "red"),
    ]


def _time_to(moment: float, now: float) -> str:
    return format_duration(max(round(moment - now), 0))


def _named(user: str, name: str | None) -> Line:
    return [(user, "bold"), (name, "")] if name else [(user, "bold")]
