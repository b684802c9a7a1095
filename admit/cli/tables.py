"""Status as tables. Every cell is a `Text`, so nobody's words are read as markup."""

import time
from collections.abc import Callable, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from admit.status import DeviceStatus, HostStatus, LeaseStatus, Status, WaiterStatus
from admit.text import printable
from admit.units import format_duration, format_size

_COLOURS = {
    "free": "green",
    "leased": "cyan",
    "busy": "yellow",
    "drained": "magenta",
    "unhealthy": "red",
}
_MOST_WAITERS_SHOWN = 30


def show(render: Callable[[], RenderableType], every: float = 0) -> None:
    """Print once or, given an interval, again and again."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console = Console(highlight=False, width=1000)  # a pipe gets whole lines
    if every and console.is_terminal:
        with Live(render(), console=console, auto_refresh=False, screen=True) as live:
            while True:
                live.refresh()
                time.sleep(every)
                live.update(render())
    while True:
        with console.capture() as capture:
            console.print(render())
        text = "\n".join(line.rstrip() for line in capture.get().splitlines())
        print(text.encode(console.encoding, "replace").decode(console.encoding), flush=True)
        if not every:
            return
        time.sleep(every)
        print()


def new_table(*headings: str, right: Sequence[str] = (), folding: Sequence[str] = ()) -> Table:
    """Only the `folding` columns give way in a narrow terminal."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        justify = "right" if heading in right else "left"
        table.add_column(heading, justify=justify, no_wrap=heading not in folding, overflow="fold")  # type: ignore[arg-type]
    return table


def cell(text: str | None, style: str = "") -> Text:
    return Text(printable(text) if text is not None else "-", style)


def render_status(status: Status) -> RenderableType:
    parts: list[RenderableType] = []
    for host in status.hosts:
        parts += [_heading(host), _devices(host.devices), Text()]
    if status.queue:
        parts += [_queue(status.queue), Text()]
    return Group(*parts[:-1])


def _heading(host: HostStatus) -> Text:
    free = sum(device.state == "free" for device in host.devices)
    simulated = " (simulated)" * host.simulated
    return cell(host.host, "bold") + Text(f"{simulated}: {free} of {len(host.devices)} free")


def _devices(devices: Sequence[DeviceStatus]) -> Table:
    table = new_table(
        *("GPU", "MODEL", "STATE", "MEMORY", "UTIL", "WHO"),
        right=("MEMORY", "UTIL"),
        folding=("WHO",),
    )
    for device in devices:
        who = [_lease(lease) for lease in device.leases]
        if device.state != "leased" and device.reason:
            who.append(cell(device.reason, _COLOURS.get(device.state, "")))
        used, total, ratio = (
            device.memory_used_bytes,
            device.memory_total_bytes,
            device.utilization_ratio,
        )
        table.add_row(
            cell(device.label),
            cell(_model(device)),
            cell(device.state, _COLOURS.get(device.state, "")),
            cell(
                f"{format_size(used)}/{format_size(total)}" if used is not None and total else None
            ),
            cell(None if ratio is None else f"{ratio:.0%}"),
            Text("\n").join(who),
        )
    return table


def _model(device: DeviceStatus) -> str | None:
    if device.profile:
        return f"MIG {device.profile}"
    return device.name and device.name.removeprefix("simulated ").removeprefix("NVIDIA ")


def _lease(lease: LeaseStatus) -> Text:
    now = time.time()
    text = cell(lease.user, "bold")
    if lease.name:
        text += cell(f" {lease.name}")
    if lease.share_bytes:
        text += cell(f" share {format_size(lease.share_bytes)}")
    if lease.until:
        text += cell(f" reserved, {format_duration(round(lease.until - now))} left")
    elif lease.started_at:
        text += cell(f" {format_duration(round(now - lease.started_at))}")
    text += cell(f" {lease.id}", "dim")
    if lease.over_share:
        text += cell(f" over its share: {format_size(lease.memory_used_bytes or 0)}", "red")
    if lease.stale:
        text += cell(f" stale: {lease.stale}", "red")
    if lease.note:
        text += cell(f" {lease.note}", "yellow")
    return text


def _queue(queue: Sequence[WaiterStatus]) -> RenderableType:
    table = new_table(
        "WAITING", "WHO", "WANTS", "FOR", "WHY", right=("FOR",), folding=("WHO", "WHY")
    )
    for waiter in queue[:_MOST_WAITERS_SHOWN]:
        priority = "" if waiter.priority == "normal" else f", {waiter.priority}"
        table.add_row(
            cell(waiter.id, "dim"),
            cell(waiter.user, "bold") + cell(f" {waiter.name}" if waiter.name else ""),
            cell(waiter.wants + priority),
            cell(format_duration(round(time.time() - waiter.since))),
            cell(waiter.reason),
        )
    if (more := len(queue) - _MOST_WAITERS_SHOWN) > 0:
        return Group(table, Text(f"and {more} more; --json lists all"))
    return table
