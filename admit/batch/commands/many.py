"""Making a job of each of many commands, for `admit submit --file` and `admit.submit_many`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.batch.commands.pinning import pinned, script_on_input
from admit.batch.commands.sbatch_jobs import as_slurm_would, require_few_pairs
from admit.batch.commands.submission import (
    Submission,
    SubmitOptions,
    destination,
    new_job,
    note_nesting,
    require_command,
)
from admit.batch.records.folder import JobFolder
from admit.batch.slurm.script import script_of
from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.model.job import MAX_AT_ONCE, JobRecord
from admit.model.request import Request
from admit.sweep.trials.base import misread
from admit.sweep.trials.command_file import commands_in
from admit.sweep.trials.line_checks import name_of_line
from admit.sweep.trials.placeholders import with_trial
from admit.sweep.trials.rows import file_name, read_lines
from admit.util.ids import new_id
from admit.util.job_names import default_name
from admit.util.portable_text import portable
from admit.util.shell import usual_shell
from admit.util.text import Say, quoted

MAX_CHARACTERS = 10_000_000
"""Of all the commands together, which travel to a host as one message."""
_MICROSECOND = 1e-6
_FIX = "split them, or use `admit sweep --file`"


class Listed(NamedTuple):
    """One of many commands."""

    words: Sequence[str]
    is_line: bool = False


def of_file(path: str, say: Say, literal: bool, needs_gpu: bool) -> list[Listed]:
    """The commands in a file, or on stdin for `-`, read as a sweep reads its file."""
    return of_lines(read_lines(path, "--file", say), file_name(path), literal, needs_gpu)


def of_lines(lines: Iterable[str], source: str, literal: bool, needs_gpu: bool) -> list[Listed]:
    lines = lines if literal else _without_directives(lines, source)
    commands = enumerate(map(os.fsdecode, commands_in(lines, source, literal, needs_gpu)))
    return within_limits(
        Listed([usual_shell(), "-c", with_trial(line, number)], is_line=True)
        for number, line in commands
    )


def _without_directives(lines: Iterable[str], source: str) -> Iterator[str]:
    """Refuse an sbatch script, whose lines are the steps of one job and have their own request."""
    for number, line in enumerate(lines, 1):
        if line.startswith("#SBATCH"):
            cause = "is an sbatch directive, but each line would be a job, and none would obey it"
            raise misread(f"line {number} of {source}", cause, "submit the script without --file")
        yield line


def within_limits(commands: Iterable[Listed]) -> list[Listed]:
    """It stops reading at the first command that is too many."""
    found, size = [], 0
    for command in commands:
        found.append(command)
        if len(found) > MAX_AT_ONCE:
            raise BadRequest(f"that is over {MAX_AT_ONCE:,} commands", _FIX)
        if (size := size + sum(map(len, command.words))) > MAX_CHARACTERS:
            raise BadRequest(f"the commands have over {MAX_CHARACTERS:,} characters in all", _FIX)
    return found


def prepare(
    machine: Machine, commands: Sequence[Listed], request: Request, options: SubmitOptions
) -> Submission:
    """Make a job of each command. If the request has no name, each is named after its command."""
    JobFolder(machine.settings).require_present()  # before the snapshot makes `state_dir` anew
    first = new_job(machine, commands[0].words, request, options)
    if options.dependency is not None:
        (first,) = as_slurm_would(machine, first, None, options.dependency)
    require_few_pairs(len(commands), first)
    jobs = [_like(first, command, number) for number, command in enumerate(commands)]
    environment, addresses = destination(machine, options, request.no_nest)
    jobs = pinned(machine.settings, jobs, environment)
    note_nesting(machine, first, environment, options)
    return Submission(jobs, environment, None, addresses)


def _like(first: JobRecord, command: Listed, number: int) -> JobRecord:
    """Each is submitted a microsecond after the last, so that every list keeps their order."""
    words, is_line = command
    require_command(words)
    name = first.name or (name_of_line(words[-1]) if is_line else default_name(words))
    job = replace(
        first,
        id=new_id(),
        submitted_at=first.submitted_at + number * _MICROSECOND,
        command=tuple(map(portable, words)),
        request=replace(first.request, name=with_trial(name, number)),
        log=first.log and with_trial(first.log, number),
        is_line=is_line,
    )
    if is_line:
        if " " not in words[-1]:  # as when one command's words are taken for lines
            script_on_input(replace(job, command=job.command[-1:]), None)
        return job
    script_on_input(job, None)
    if (script := script_of(words, None)).may_be_for_slurm:
        raise BadRequest(
            f"{quoted(script.name)} is an sbatch script, which has a request of its own",
            "submit it alone, with `array` if you need many",
        )
    return job
