import gc
import itertools
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from admit.cli.help import RequestCommand
from admit.cli.options import (
    after_options,
    live_option,
    open_machine,
    refuse_together,
    request_from,
    request_options,
    reservation_option,
    setting_options,
)
from admit.cli.unkillable import in_own_session
from admit.errors import AdmitError, BadRequest
from admit.job.signals import Interrupts
from admit.util.declare import PATH, flag, one_file, option, repeatable
from admit.util.moments import BEGIN_HELP, format_in_full, parse_begin
from admit.util.text import quoted

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.model.job import JobRecord

_OWN = "on", "after", "after_any", "begin", "retries", "log", "reservation", "live"
_AS_IN_SBATCH = "array", "dependency"


class _SubmitCommand(RequestCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take in all of `--dependency=afterok:$ids`, which a shell splits for an array."""
        if any(word.startswith("--dependency") for word in args):
            values = self.make_parser(ctx).parse_args(list(args))[0]
            typed, words = values.get("dependency"), values.get("command")
            if isinstance(typed, str) and isinstance(words, tuple):
                at, ids = len(args) - len(words), list(itertools.takewhile(_is_an_id, words))
                if args[at - 1].endswith(typed):
                    args = [*args[: at - 1], ":".join([args[at - 1], *ids]), *words[len(ids) :]]
        return super().parse_args(ctx, args)


def _is_an_id(word: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12}([:,].*)?", word))


@click.command(
    short_help="Queue a command, print its id, and return. It outlives the terminal.",
    cls=_SubmitCommand,
    context_settings={"allow_interspersed_args": False},
)
@setting_options()
@repeatable("--on", "HOSTS", "Whichever frees first: node1,node2, any, or here.  [here]")
@after_options
@option("--begin", "TIME", BEGIN_HELP, parse_begin)
@option("--retries", "N", "Run again if it fails or is lost.  [0]", type=int, default=0)
@option("--log", "FILE", "Add its output to this; %j is its id.  [in ~/.local/state]", type=PATH)
@one_file("--file", "A job for each line of shell, all or none; - for stdin.")
@flag("--literal", "Queue those lines as written, where admit suspects a slip.")
@flag("--follow", "Then show its output, and exit as it does.")
@flag("--json as_json", "Print its id, and the job as `admit jobs --json` has it.")
@option("--array", "LIST", "As in sbatch, a job for each index: 0-99%4.")
@option("--dependency", "LIST", "As in sbatch: afterok:ID.")
@live_option
@reservation_option
@request_options
@click.argument("command", metavar="COMMAND...", nargs=-1, type=PATH)
def submit(
    command: Sequence[str],
    file: str | None,
    literal: bool,
    quiet: bool,
    follow: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Queue COMMAND, print its id, and return. It outlives the terminal, and a reboot while queued.

    It runs in this folder, with this environment and the code as it is now. With -n 0 it needs no
    GPU. A shell or an interpreter that is given no script runs what is piped in. A script's #SBATCH
    lines are read, and flags win over them.

    \b
    Examples:
      id=$(admit submit -n 2 -- python train.py)
      admit submit --on any --after $id -- python eval.py
      admit submit --begin 22:00 --retries 2 --time-limit 8h -- ./nightly.sh
      admit submit --on any --file commands.txt
      admit submit train.sbatch
    """
    gc.set_threshold(100_000)  # more than a submission makes, so it never pauses to collect
    from admit.batch.commands import pinning, submission
    from admit.util.job_names import default_name

    refuse_together(json=as_json, follow=follow)
    own = {key: options.pop(key) for key in (*_OWN, *_AS_IN_SBATCH)}
    own["input"] = sys.stdin and sys.stdin.buffer
    own["given"] = [key for key, value in options.items() if value is not None]
    if file is not None:
        refuse_together(file=True, array=own["array"] is not None)
        if command:
            raise BadRequest("--file holds the commands", f"leave out {quoted(' '.join(command))}")
    elif not command:
        command, own["input"] = pinning.command_for_input(own["input"])
    if (options["n"] or "").strip() == "0":
        own["needs_gpu"], options["n"] = False, None
    request = request_from(options, default_name(command) if command else "")
    how = submission.SubmitOptions(**own)
    with open_machine(quiet) as machine:
        if file is None:
            prepared = submission.prepare(machine, command, request, how)
        else:
            from admit.batch.commands import many

            listed = many.of_file(file, machine.say, literal, how.needs_gpu)
            prepared = many.prepare(machine, listed, request, how)
        queue = submission.sender(machine, prepared)

        def send(interrupts: Interrupts) -> None:
            standing: list[str] = []

            def announce(jobs: "Sequence[JobRecord]") -> None:
                interrupts.deferring = True  # from now on the jobs stand
                standing.extend(job.id for job in jobs)
                if not as_json:
                    click.echo("\n".join(standing))

            try:
                queue(announce)
                if (begin_at := prepared.jobs[0].begin_at) is not None:
                    begin = "it begins" if len(standing) == 1 else "they begin"
                    machine.say(f"{begin} no earlier than {format_in_full(begin_at)}")
            finally:
                if as_json and standing:
                    _print_as_json(machine, standing, is_one=not (file or prepared.jobs[0].element))

        if (status := in_own_session(send)) != 0 or not follow:
            return status or 0
        from admit.cli.render.jobs import follow_job

        statuses = [follow_job(machine, job.id) for job in prepared.jobs]
        return next(filter(None, statuses), 0)


def _print_as_json(machine: "Machine", ids: Sequence[str], is_one: bool) -> None:
    """If that fails, the error has the ids, since the jobs stand."""
    try:
        from admit.batch.commands.status import Describer
        from admit.batch.records.lookup import JobLookup
        from admit.cli.render.watching import print_json

        lookup = JobLookup(machine)
        jobs = list(lookup.read(ids, tolerate_outage=True).values())
        describer = Describer(lookup, jobs)
        only = ids[0] if is_one else None
        print_json(lambda: {"id": only, "jobs": list(map(describer.describe, jobs))}, 0)
    except (AdmitError, OSError) as error:
        cause = f"queued {' '.join(ids)}, but can't print the JSON: {error}"
        raise AdmitError(cause, "see `admit jobs`") from None
