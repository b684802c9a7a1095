import gc
import sys
from typing import Any

import click

from admit.cli.options import (
    job_command,
    live_option,
    open_machine,
    request_from,
    request_options,
    reservation_option,
)
from admit.cli.unkillable import in_own_session
from admit.job.signals import Interrupts
from admit.util.declare import PATH, flag, option, repeatable
from admit.util.moments import parse_begin


@job_command("Queue a command, print its id, and return. It outlives the terminal.")
@repeatable("--on", "HOSTS", "Whichever frees first: node1,node2, any, or here.  [here]")
@repeatable("--after", "IDS", "Once these have succeeded; else it is skipped.")
@repeatable("--after-any", "IDS", "Once these have ended, however.")
@option("--begin", "TIME", "Not before: 22:00, 2027-01-07 09:00, or +2h.", parse_begin)
@option("--retries", "N", "Run again if it fails or is lost.  [0]", type=int, default=0)
@option("--log", "FILE", "Add its output to this.  [under ~/.local/state/admit]", type=PATH)
@flag("--follow", "Then show its output, and exit as it does.")
@live_option
@reservation_option
@request_options
@click.argument("command", nargs=-1, required=True, type=PATH)
def submit(command: tuple[str, ...], quiet: bool, follow: bool, **options: Any) -> int:
    """Queue COMMAND, print its id, and return. It outlives the terminal, and a reboot while queued.

    It runs in this folder, with this environment and the code as it is now. With -n 0 it needs no
    GPU. A shell or an interpreter that is given no script runs what is piped in.

    \b
    Examples:
      id=$(admit submit -n 2 -- python train.py)
      admit submit --on any --after $id -- python eval.py
      admit submit --begin 22:00 --retries 2 --time-limit 8h -- ./nightly.sh
    """
    gc.set_threshold(25_000)  # more than a submission makes, so it never pauses to collect
    from admit.batch.commands import submission
    from admit.util.job_names import default_name

    keys = "on", "after", "after_any", "begin", "retries", "log", "reservation", "live"
    own = {key: options.pop(key) for key in keys}
    own["input"] = sys.stdin and sys.stdin.buffer
    if (options["n"] or "").strip() == "0":
        own["needs_gpu"], options["n"] = False, None
    request = request_from(options, default_name(command))
    with open_machine(quiet) as machine:
        prepared = submission.prepare(machine, command, request, submission.SubmitOptions(**own))

        queue = submission.sender(machine, *prepared)

        def send(interrupts: Interrupts) -> None:
            def announce() -> None:
                interrupts.deferring = True  # from now on the job stands
                click.echo(prepared.job.id)

            queue(announce)

        if (status := in_own_session(send)) != 0 or not follow:
            return status or 0
        from admit.cli.render.jobs import follow_job

        return follow_job(machine, prepared.job.id)
