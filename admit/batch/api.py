"""`admit.submit`, and the `Job` that it returns."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from admit.admission.environment import project_meant
from admit.batch.commands import control, retrying, submission
from admit.batch.commands.cancel import cancel_jobs
from admit.batch.commands.changes import parse_changes
from admit.batch.commands.logs import end_of_log
from admit.batch.commands.tail import parse_line_count
from admit.batch.commands.waiting import exit_status_of, wait_for, when_present
from admit.batch.hosts import launch
from admit.batch.records.lookup import FoundJob, JobLookup, own
from admit.errors import BadRequest, ConfigError
from admit.library.api import log_message
from admit.machine.machine import Machine
from admit.model.job import JobRecord
from admit.model.request import Request, parse_request
from admit.settings import Settings, load_settings
from admit.util.files import os_error_as
from admit.util.job_names import default_name
from admit.util.moments import parse_begin
from admit.util.parsing import named
from admit.util.portable_text import native
from admit.util.text import Say, quoted, say_nothing
from admit.util.units import Duration, parse_duration


class Job:
    """A submitted job. It holds nothing open, and the job goes on if this process ends."""

    def __init__(self, job_id: str, settings: Settings, say: Say) -> None:
        self.id = job_id
        self._settings, self._say = settings, say

    @classmethod
    def find(cls, id: str, *, quiet: bool = False) -> "Job":
        """Your job with this id, beginning of an id, or name, whichever process submitted it."""
        say = say_nothing if quiet else log_message
        job = cls(str(id), load_settings(say), say)
        with job._tracked() as (_, found):
            job.id = own(found).id
        return job

    def __repr__(self) -> str:
        return f"<admit.Job {self.id}>"

    @property
    def state(self) -> str:
        """`queued`, `running`, `done`, `failed`, `cancelled`, `skipped` or `lost`, as of now."""
        with self._tracked() as (_, job):
            return job.state

    @property
    def log(self) -> Path | None:
        """Its log, on the host that runs it. None while that depends on which host takes it."""
        with self._tracked() as (_, job):
            return Path(native(job.log)) if job.log else None

    def tail(self, lines: int = 10) -> list[str]:
        """The last lines of its log, from whichever host has that. Empty until it has started."""
        count = named("lines", parse_line_count, lines)
        with self._tracked() as (lookup, job):
            return end_of_log(lookup, job, count)

    def wait(self, max_wait: Duration | None = None) -> int:
        """Wait for its end, and return the status that `admit wait` would.

        Raises `Unavailable` if it is not over after `max_wait`.
        """
        seconds = None if max_wait is None else named("max_wait", parse_duration, max_wait)
        with self._lookup() as lookup:
            job = when_present(lookup, lambda: lookup.find(self.id), seconds)
            return exit_status_of(wait_for(lookup, [job], seconds)[0])

    def cancel(self) -> None:
        """Have it ended, or taken out of the queue. This does not wait for its processes to end."""
        with self._tracked() as (lookup, job):
            cancel_jobs(lookup, [job], force=False)

    def update(
        self, *, begin: str | datetime | timedelta | None = None, live: bool = False, **request: Any
    ) -> None:
        """Change it while it is queued, as `admit update` does. An option of None is lifted."""
        moment = None if begin is None else named("begin", parse_begin, begin)
        wanted = control.Update.of(parse_changes(str, request), live, moment)
        with self._tracked() as (lookup, job):
            control.update(lookup, job, wanted)

    def retry(
        self,
        *,
        on: str | Iterable[str] = (),
        same_code: bool = False,
        live: bool = False,
        **request: Any,
    ) -> "Job":
        """Submit it again, as `admit retry` does. An option of None is lifted."""
        if same_code and live:
            raise BadRequest("same_code and live contradict each other", "give one")
        options = retrying.RetryOptions(parse_changes(str, request), _texts(on), same_code, live)
        with self._tracked() as (lookup, job):
            (again,) = retrying.retry(lookup, [job], options)
        return Job(again.id, self._settings, self._say)

    @contextlib.contextmanager
    def _lookup(self) -> Iterator[JobLookup]:
        with (
            Machine(self._settings, self._say) as machine,
            _plain_errors(f"can't follow {self.id}"),
        ):
            yield JobLookup(machine)

    @contextlib.contextmanager
    def _tracked(self) -> Iterator[tuple[JobLookup, FoundJob]]:
        with self._lookup() as lookup:
            launch.revive(lookup.folder, self._say)
            yield lookup, lookup.find(self.id)


Jobs = Job | str | Iterable[Job | str]
Argv = Sequence[str | os.PathLike[str]]


def submit(
    argv: Argv,
    n: int | str | None = None,
    *,
    on: str | Iterable[str] = (),
    after: Jobs = (),
    after_any: Jobs = (),
    begin: str | datetime | timedelta | None = None,
    retries: int = 0,
    log: str | os.PathLike[str] | None = None,
    reservation: str | None = None,
    live: bool = False,
    quiet: bool = False,
    array: str | None = None,
    **request: Any,
) -> Job | Any:
    """Queue a command, to run with this process's folder, environment and present code.

    The keywords are the options of `admit submit`, with `reservation` for `--in`. Those of a
    request, such as `min_mem` and `time_limit`, are as for `acquire`. An array gives a list.
    """
    command = _words(argv)
    own = on, after, after_any, begin, retries, log, reservation, live
    options, checked = _parsed(n, *own, request, default_name(command))
    options = replace(options, array=array)
    queued, jobs = _queued(lambda m: submission.prepare(m, command, checked, options), quiet)
    return jobs if queued[0].element else jobs[0]


def submit_many(
    commands: Iterable[Argv] | Iterable[str] | str | os.PathLike[str],
    n: int | str | None = None,
    *,
    on: str | Iterable[str] = (),
    after: Jobs = (),
    after_any: Jobs = (),
    begin: str | datetime | timedelta | None = None,
    retries: int = 0,
    log: str | os.PathLike[str] | None = None,
    reservation: str | None = None,
    live: bool = False,
    quiet: bool = False,
    literal: bool = False,
    **request: Any,
) -> list[Job]:
    """Queue a job for each command, all of them or none, as `admit submit --file` does.

    `commands` are lists of words, or lines of shell, or the path of a file of such lines. The
    keywords are those of `submit`, and hold for every job.
    """
    from admit.batch.commands import many

    own = on, after, after_any, begin, retries, log, reservation, live
    options, checked = _parsed(n, *own, request, "")
    if isinstance(commands, str | os.PathLike):
        say = say_nothing if quiet else log_message
        listed = many.of_file(os.fspath(commands), say, literal, options.needs_gpu)
    else:
        items: Iterator[Any] = iter(commands)
        if not (first := list(itertools.islice(items, 1))):
            return []
        items = itertools.chain(first, items)
        if isinstance(first[0], str):
            listed = many.of_lines(map(_line, items), "the list", literal, options.needs_gpu)
        else:
            listed = many.within_limits(many.Listed(_words(argv)) for argv in items)
    return _queued(lambda machine: many.prepare(machine, listed, checked, options), quiet)[1]


def _line(item: object) -> str:
    if not isinstance(item, str) or re.search("[\0\ud800-\udfff]", item):
        fix = "give every command as a line of text, or every one as a list of words"
        raise BadRequest(f"{quoted(item)} is no line of shell", fix)
    return item


def _words(argv: Argv) -> list[str]:
    if isinstance(argv, str | bytes | os.PathLike) or not argv:
        raise BadRequest("argv must be a list of words", 'write ["python", "train.py"]')
    return [os.fsdecode(w) if isinstance(w, bytes | os.PathLike) else str(w) for w in argv]


def _parsed(
    n: int | str | None,
    on: str | Iterable[str],
    after: Jobs,
    after_any: Jobs,
    begin: str | datetime | timedelta | None,
    retries: int,
    log: str | os.PathLike[str] | None,
    reservation: str | None,
    live: bool,
    request: dict[str, Any],
    name: str,
) -> tuple[submission.SubmitOptions, Request]:
    """`name` is for a request that has none."""
    options = submission.SubmitOptions(
        needs_gpu=str(n).strip() != "0",
        on=_texts(on),
        after=_texts(after),
        after_any=_texts(after_any),
        begin=None if begin is None else named("begin", parse_begin, begin),
        retries=retries,
        log=None if log is None else os.fspath(log),
        reservation=reservation,
        live=live,
        given=[key for key, value in {"n": n, **request}.items() if value is not None],
    )
    request["name"] = request.get("name") or name
    request["project"] = project_meant(request.get("project"))
    return options, parse_request(n=n if options.needs_gpu else None, **request)


def _queued(
    prepare: Callable[[Machine], submission.Submission], quiet: bool
) -> tuple[list[JobRecord], list[Job]]:
    say = say_nothing if quiet else log_message
    with Machine(load_settings(say), say) as machine, _plain_errors("can't submit the job"):
        queued = submission.sender(machine, prepare(machine))(None)
    return queued, [Job(job.id, machine.settings, say) for job in queued]


def _plain_errors(cause: str) -> contextlib.AbstractContextManager[None]:
    return os_error_as(ConfigError, cause, "check state_dir, disk space and `ulimit -a`")


def _texts(value: Jobs) -> list[str]:
    items = [value] if isinstance(value, Job | str) else value
    return [item.id if isinstance(item, Job) else str(item) for item in items]
