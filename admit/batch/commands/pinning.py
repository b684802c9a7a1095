"""Pinning down at submission what a job is to run: its script, its code and its programs."""

import functools
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from admit.errors import BadRequest
from admit.job.command import find_programs
from admit.job.environment import Environment
from admit.job.escapes import check_command
from admit.model.code import Snapshot
from admit.model.job import JobRecord
from admit.settings import Settings
from admit.snapshot.invocation import Kind, interpreter_in, invocation_of, scripts_named_by
from admit.snapshot.kinds import MAX_FILE_BYTES
from admit.util.portable_text import native, portable
from admit.util.shell import as_saved_on_unix, usual_shell
from admit.util.text import quoted

Taken = dict[tuple[str, tuple[str, ...]], Snapshot]
"""The snapshots that one command has taken, by folder and scripts, for its like jobs to share."""


def command_for_input(file: BinaryIO | None) -> tuple[list[str], BinaryIO]:
    """With no command: the one that runs a piped script by its `#!`, and its input."""
    data = as_saved_on_unix(file.read(MAX_FILE_BYTES + 1) if file and not file.isatty() else b"")
    if not data.startswith(b"#!") and b"#SBATCH" not in data:
        raise BadRequest("there is no command", "name one, or pipe in a script that begins with #!")
    return interpreter_in(data) if data.startswith(b"#!") else [usual_shell()], io.BytesIO(data)


def script_on_input(job: JobRecord, file: BinaryIO | None) -> str | None:
    """What is piped in, if the command is a shell or an interpreter with no script."""
    words = list(map(native, job.command))
    if not (found := invocation_of(words, lambda _: b"")).reads_stdin:
        return None
    data = file.read(MAX_FILE_BYTES + 1) if file and not file.isatty() else b""
    if not data.strip():
        raise BadRequest(
            f"{quoted(words[found.program])} has no script, and would do nothing",
            "name one, or pipe one into `admit submit`",
        )
    if len(data) > MAX_FILE_BYTES or b"\0" in data:
        raise BadRequest("the piped script is over 1 MiB, or is not text", "name it as a file")
    if found.kind is not Kind.INTERPRETER:
        as_text = [*words[: found.program + 1], "-c", os.fsdecode(data)]
        check_command(as_text, native(job.folder), "the piped script", job.needs_gpu)
    return portable(os.fsdecode(data))


def pinned(
    settings: Settings,
    jobs: Sequence[JobRecord],
    environment: Environment,
    stdin: str | None = None,
) -> list[JobRecord]:
    """A submission's jobs with their programs, and with one snapshot that has all their scripts."""
    snapshot = _snapshot_for(settings, jobs, environment, {})
    return _with_programs(settings, jobs, snapshot, environment, stdin)


def with_snapshot(
    settings: Settings, job: JobRecord, environment: Environment, taken: Taken
) -> JobRecord:
    """The job with the code that is in its folder now, or with none if it is `live`."""
    return replace(job, snapshot=_snapshot_for(settings, [job], environment, taken))


def with_programs(
    settings: Settings, job: JobRecord, environment: Environment, stdin: str | None
) -> JobRecord:
    """The job with the paths of its programs, and with whether a changed file could hold it up."""
    return _with_programs(settings, [job], job.snapshot, environment, stdin)[0]


def _snapshot_for(
    settings: Settings, jobs: Sequence[JobRecord], environment: Environment, taken: Taken
) -> Snapshot | None:
    if jobs[0].live:
        return None
    from admit.snapshot.taking import take_snapshot

    folder, commands = native(jobs[0].folder), (list(map(native, job.command)) for job in jobs)
    named = (name for words in commands for name in scripts_named_by(words, folder, environment))
    if (key := (folder, tuple(dict.fromkeys(named)))) not in taken:
        taken[key] = take_snapshot(settings, *key)
    return taken[key]


def _with_programs(
    settings: Settings,
    jobs: Sequence[JobRecord],
    snapshot: Snapshot | None,
    environment: Environment,
    stdin: str | None,
) -> list[JobRecord]:
    if snapshot:
        from admit.snapshot.reach import reach_of
        from admit.snapshot.store import CodeStore
        from admit.snapshot.version import Version

        version = Version(CodeStore(settings), snapshot, native(jobs[0].folder))

    @functools.cache
    def paths_of(*names: str) -> tuple[str, ...]:
        return tuple(map(portable, find_programs(names, environment)))

    def with_its_own(job: JobRecord) -> JobRecord:
        words = list(map(native, job.command))
        names, may_be_held = words[:1], False
        if snapshot:
            reach = reach_of(words, stdin and native(stdin), version, environment)
            names, may_be_held = [*names, *sorted(reach.programs)], reach.may_be_held
        programs = job.programs or paths_of(*names)
        return replace(job, snapshot=snapshot, programs=programs, may_be_held=may_be_held)

    return list(map(with_its_own, jobs))
