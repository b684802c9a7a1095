"""The words of `admit status` for one device, waiter, held job, drain, sweep or runner."""

import functools
from collections.abc import Mapping

from admit.cli.render import status_calendar as calendar
from admit.cli.render.columns import Line, Piece
from admit.model.sweep import STATES
from admit.planner.explanation import IN_THE_QUEUE
from admit.sweep import condition
from admit.util.host_names import listed
from admit.util.moments import format_moment
from admit.util.text import counted
from admit.util.units import format_duration, format_size
from admit.views import schema
from admit.views.queue import QueueRow

COLOURS: dict[str | None, str] = {
    "free": "green",
    "kept": "blue",
    "leased": "cyan",
    "busy": "yellow",
    "drained": "magenta",
    "unhealthy": "red",
    None: "dim",
}
_SWEEP_COLOURS = {condition.GAVE_UP: "bold red", condition.STOPPED: "yellow"}
# Shorter pauses are ordinary: an evaluation, or a checkpoint.
_IDLE_WORTH_SHOWING = 120.0
_ROOM_WORTH_SHOWING = 1 << 30
_MOST_STRANGERS_SHOWN = 3
_LONGEST_BRIEF_NAME = 18
_UNKNOWN: Piece = ("-", "")

_size = functools.lru_cache(maxsize=4096)(format_size)


def state_of(device: schema.DeviceStatus) -> str | None:
    """A kept device is `free` in the JSON, but a newcomer can't count on it."""
    return "kept" if device.kept_for else device.state


def model_of(device: schema.DeviceStatus) -> str | None:
    if device.profile:
        return f"MIG {device.profile}"
    return device.name and device.name.removeprefix("simulated ").removeprefix("NVIDIA ")


def reading_cells(device: schema.DeviceStatus) -> list[Piece]:
    """Its state, memory and utilisation."""
    used, total = device.memory_used_bytes, device.memory_total_bytes
    ratio, state = device.utilization_ratio, state_of(device)
    return [
        (state or "unknown", COLOURS.get(state, "")),
        (f"{'-' if used is None else _size(used)}/{_size(total)}", "") if total else _UNKNOWN,
        _UNKNOWN if ratio is None else (f"{ratio:.0%}", ""),
    ]


class Wording:
    """Words for one moment. `brief` ones shorten names, and leave out estimates and causes."""

    def __init__(self, now: float, waiters: Mapping[str, schema.WaiterStatus], brief: bool) -> None:
        self._now, self._waiters, self._brief = now, waiters, brief

    def since(self, moment: float) -> str:
        return format_duration(max(round(self._now - moment), 0))

    def who_is_on(self, device: schema.DeviceStatus) -> list[Line]:
        who = [self._lease(lease) for lease in device.leases]
        has_room = bool(who) and (device.share_room_bytes or 0) >= _ROOM_WORTH_SHOWING
        if has_room:
            whole_gib = (device.share_room_bytes or 0) >> 30 << 30
            who[-1].append((f"(room for {_size(whole_gib)})", COLOURS["free"]))
        if device.booked_from and (has_room or state_of(device) == "free"):
            who.append(calendar.free_until(device.booked_from, self._now))
        who += [self._stranger(s, device) for s in device.strangers[:_MOST_STRANGERS_SHOWN]]
        if (more := len(device.strangers) - _MOST_STRANGERS_SHOWN) > 0:
            who[-1].append((f"and {more} more", "bold"))
        if keeper := self._waiters.get(device.kept_for or ""):
            named = self._named(keeper.user, keeper.name)
            who.append([("for", ""), *named, (keeper.job or keeper.id, "dim")])
        is_told = device.state == "leased" or (device.state == "busy" and device.strangers)
        if device.reason and not is_told:
            who.append([(device.reason, COLOURS.get(device.state, ""))])
        return who

    def waiter(self, row: QueueRow, with_host: bool) -> Line:
        waiter = row.waiter
        priority = "" if waiter.priority == "normal" else f" at {waiter.priority} priority"
        words = [*self._named(waiter.user, waiter.name), (f"wants {waiter.wants}{priority}", "")]
        if with_host:
            words.append((f"on {listed(row.hosts, 'or')}", ""))
        if waiter.count > 1:
            words.append((f"and {waiter.count - 1} more like it", ""))
        if waiter.preemptible:
            words.append(("preemptible", "blue"))
        # With a `start_by` that is now, no holder is in its way.
        if waiter.start_by and waiter.start_by >= self._now + 1 and not self._brief:
            words.append((f"could start within {self._until(waiter.start_by)}", "cyan"))
        if reason := waiter.reason:
            words.append(
                (f"({reason.partition(IN_THE_QUEUE)[0] if self._brief else reason})", "dim")
            )
        return words

    def held(self, held: schema.HeldStatus, with_host: bool) -> Line:
        hosts = [(f"on {listed(held.hosts, 'or')}", "")] if with_host else []
        if not held.wants:
            return [
                (held.user, "bold"),
                (f"has {counted(held.count, 'other held job')}", ""),
                *hosts,
            ]
        words = [*self._named(held.user, held.name), (f"wants {held.wants}", ""), *hosts]
        if held.count > 1:
            words.append((f"and {held.count - 1} more like it", ""))
        more = held.after_count - len(held.after)
        after = f"after {', '.join(held.after)}" + f" and {more} more" * (more > 0)
        causes = [after] if held.after else []
        if held.cap:
            causes.append(f"its array runs {held.cap} at a time")
        if held.begin_at:
            causes.append(f"begins at {format_moment(held.begin_at)}")
        return [*words, (f"({'; '.join(causes)})", "dim")]

    def drain(self, drain: schema.DrainStatus) -> Line:
        what = f"GPU {','.join(drain.devices)} of {drain.host}" if drain.devices else drain.host
        by = "after a fault" if drain.fault else f"by {drain.user}"
        until = f", until {calendar.when(drain.until, self._now)}" if drain.until else ""
        how = f"drained {self.since(drain.since)} ago {by}{until}{':' * bool(drain.reason)}"
        words = [(what, "bold"), (how, "magenta")]
        return [*words, (drain.reason, "")] if drain.reason else words

    def _lease(self, lease: schema.LeaseStatus) -> Line:
        line = [("+", "dim")] if lease.parent else []
        line += self._named(lease.user, lease.name)
        if lease.share_bytes:
            line.append((f"share {_size(lease.share_bytes)}", ""))
        if lease.preemptible:
            line.append(("preemptible", "blue"))
        if lease.until:
            line.append((f"reserved, {self._until(lease.until)} left", ""))
        elif lease.started_at:
            ends_by = None if self._brief else lease.ends_by
            limit = f", ends within {self._until(ends_by)}" if ends_by else ""
            line.append((self.since(lease.started_at) + limit, ""))
        line.append((lease.job or lease.id, "dim"))
        return line + _troubles(lease)

    def _stranger(self, stranger: schema.StrangerStatus, device: schema.DeviceStatus) -> Line:
        line = [("intruder:", "bold red") if device.leases else ("outside:", COLOURS["busy"])]
        line += self._named(stranger.user or "someone", stranger.program)
        if stranger.memory_used_bytes is not None:
            line.append((_size(stranger.memory_used_bytes), ""))
        if stranger.started_at:
            line.append((self.since(stranger.started_at), ""))
        line.append((f"pid {stranger.pid}", "dim"))
        if stranger.strayed_from:
            job = filter(None, (stranger.strayed_from_name, stranger.strayed_from))
            line.append((f"strayed from {' '.join(job)}", "red"))
        return line

    def _named(self, user: str, name: str | None) -> Line:
        if name and self._brief and len(name) > _LONGEST_BRIEF_NAME:
            name = f"{name[:9]}..{name[-7:]}"  # like names differ at either end
        return [(user, "bold"), (name, "")] if name else [(user, "bold")]

    def _until(self, moment: float) -> str:
        return format_duration(max(round(moment - self._now), 0))


def _troubles(lease: schema.LeaseStatus) -> Line:
    line = []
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


def sweep_line(sweep: schema.SweepSummary) -> Line:
    counts = {state: getattr(sweep, state) for state in STATES}
    is_red = sweep.gave_up_on or sweep.failed
    return [
        (sweep.user, "bold red" if sweep.gave_up_on else "bold"),
        (f"sweep {sweep.name}", ""),
        (f"({sweep.state.replace('_', ' ')}):", _SWEEP_COLOURS.get(sweep.state, "")),
        (condition.progress_in_words(sweep.state, counts) + ";" * bool(sweep.reason), ""),
        *([(sweep.reason, "red" if is_red else "")] if sweep.reason else []),
    ]


def runner_line(runner: schema.RunnerStatus) -> Line:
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
