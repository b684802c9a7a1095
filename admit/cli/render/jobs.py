"""Submitted jobs for a terminal: their list, one in full, and how each ended."""

import json
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from admit.batch.commands.logs import Wanted, show_log
from admit.batch.commands.waiting import exit_status_of, wait_for
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.machine.machine import Machine
from admit.model.code import some_of
from admit.model.job import DONE, FAILED, LOST, QUEUED, RUNNING, SKIPPED
from admit.model.usage import Usage
from admit.sweep.wording import how_it_ended
from admit.util.moments import format_moment
from admit.util.text import printable
from admit.util.units import format_duration, format_size

if TYPE_CHECKING:
    from admit.batch.commands.status import JobStatus
    from admit.cli.render.columns import Line

_COLOURS = {RUNNING: "cyan", DONE: "green", FAILED: "red", LOST: "red", SKIPPED: "yellow"}
_MOST_FAILURES_TOLD = 10
_LONGEST_COMMAND, _LONGEST_RESULT = 60, 1000


def print_jobs(jobs: "Sequence[JobStatus]", in_full: bool) -> None:
    if in_full:
        click.echo("\n\n".join("\n".join(_in_full(job)) for job in jobs))
    elif not jobs:
        click.echo("No jobs; `admit submit -- COMMAND` queues one, and --since shows older ones.")
    else:
        from admit.cli.render import tables
        from admit.cli.render.columns import Columns

        columns = Columns(
            "ID", "STATE", "HOST", "TIME", "NAME, AND WHY", right=("TIME",), spare=("HOST",)
        )
        for job in jobs:
            cells = [(job.id, "dim"), (job.state, _COLOURS.get(job.state, ""))]
            columns.add([*cells, (job.host or "-", ""), (_time(job), "")], [_words(job)])
        tables.show(lambda: columns)


def wait_and_tell(lookup: JobLookup, jobs: Sequence[FoundJob], max_wait: float | None) -> int:
    """Wait for jobs, say which did not succeed, and return the exit status of the first."""
    unsuccessful = [job for job in wait_for(lookup, jobs, max_wait) if job.state != DONE]
    for job in unsuccessful[:_MOST_FAILURES_TOLD]:
        attempt = job.attempt if job.attempt and job.attempt.is_last else None
        why = attempt and (attempt.reason or (job.state == FAILED and how_it_ended(attempt)))
        verb = "failed" if job.state == FAILED else f"was {job.state}"
        lookup.machine.say(f"{job.id} ({job.summary.name}) {verb}{f': {why}' if why else ''}")
    return exit_status_of(unsuccessful[0]) if unsuccessful else 0


def follow_job(machine: Machine, job_id: str) -> int:
    """Show a job's output until it ends, and return its exit status. Ctrl-C leaves it running."""
    lookup = JobLookup(machine)
    try:
        show_log(lookup, job := lookup.find(job_id), sys.stdout.buffer, Wanted(follow=True))
        return wait_and_tell(lookup, [job], None)
    except KeyboardInterrupt:
        machine.say(f"{job_id} goes on; `admit cancel {job_id}` ends it")
        raise


def _words(job: "JobStatus") -> "Line":
    words = [(_name(job), "bold")]
    if job.command and (command := _as_typed(job.command)) != job.name:
        shown = (
            command if len(command) <= _LONGEST_COMMAND else f"...{command[3 - _LONGEST_COMMAND :]}"
        )
        words.append((shown, "dim"))
    if note := _note(job):
        words.append((f"({note})", "" if job.state == QUEUED else _COLOURS.get(job.state, "")))
    return words


def _as_typed(command: Sequence[str]) -> str:
    """A line of shell stands for the shell that runs it."""
    is_line = len(command) == 3 and command[0].endswith(("/bash", "/sh")) and command[1] == "-c"
    return command[2] if is_line else shlex.join(command)


def _name(job: "JobStatus") -> str:
    return job.name if job.array_index is None else f"{job.name}[{job.array_index}]"


def _note(job: "JobStatus") -> str:
    again = job.attempt > (job.state != QUEUED)
    notes = [job.reason or (how_it_ended(job) if job.state == FAILED else "")]
    notes += [f"attempt {job.attempt + (job.state == QUEUED)}"] * again
    notes += [f"retried as {job.retried_as}"] * bool(job.retried_as)
    if job.code and job.code.changed:
        notes.append(f"read {some_of(job.code.changed)} as changed")
    return "; ".join(filter(None, notes))


def _time(job: "JobStatus") -> str:
    """For how long it has run or, while queued, waited."""
    began = job.submitted_at if job.state == QUEUED else job.started_at
    ended = time.time() if job.state in (QUEUED, RUNNING) else job.ended_at
    return format_duration(round(ended - began)) if began and ended else "-"


def _in_full(job: "JobStatus") -> Iterator[str]:
    note = _note(job)
    facts = {
        "id": job.id,
        "name": _name(job),
        "state": f"{job.state} ({note})" if note else job.state,
        "place": job.position and f"{job.position:,} in the queue",
        "host": job.host or f"any of {', '.join(job.hosts)}",
        "asked for": job.asked_for,
        "got": _devices(job),
        "command": job.command and shlex.join(job.command),
        "folder": job.folder,
        "code": job.code,
        "retry of": job.retry_of,
        "log": job.log,
        "errors": job.error_log,
        "submitted": format_moment(job.submitted_at),
        "started": job.started_at and format_moment(job.started_at),
        "ended": job.ended_at and format_moment(job.ended_at),
        "ran for": job.started_at and _time(job),
        "used": _used(job.usage, len(job.devices or ())),
        "ended by": job.ended_at and job.reason and how_it_ended(job),
        "result": _result(job),
    }
    yield from (f"{label:11}{printable(str(value))}" for label, value in facts.items() if value)
    for label, lines in ("log ends", job.log_end), ("advice", job.advice):
        for number, line in enumerate(lines or ()):
            yield f"{'' if number else label:11}{printable(line)}"


def _devices(job: "JobStatus") -> str:
    """As in `GPU 0,1 (NVIDIA H100, 79.6G)`."""
    labels: dict[str, list[str]] = {}
    for device in job.devices or ():
        size = device.memory_total_bytes and format_size(device.memory_total_bytes)
        about = ", ".join(str(part) for part in (device.name, size) if part)
        labels.setdefault(about, []).append(device.label)
    return "; ".join(f"GPU {','.join(alike)} ({about})" for about, alike in labels.items())


def _used(usage: Usage, cards: int) -> str:
    parts = []
    if (load := usage.gpu_utilization_ratio) is not None:
        parts.append(f"{load:.0%} utilisation")
    if (peak := usage.gpu_memory_peak_bytes) is not None:
        parts.append(f"{format_size(peak)} of GPU memory{' a card' * (cards > 1)}")
    if (peak := usage.host_memory_peak_bytes) is not None:
        parts.append(f"{format_size(peak)} of host memory")
    if usage.cpu_seconds is not None:
        parts.append(f"{format_duration(usage.cpu_seconds)} of CPU")
    return ", ".join(parts)


def _result(job: "JobStatus") -> str | None:
    if not job.result:
        return job.result_error
    text = json.dumps(job.result, ensure_ascii=False)
    return text if len(text) <= _LONGEST_RESULT else f"{text[:_LONGEST_RESULT]}... (see --json)"
