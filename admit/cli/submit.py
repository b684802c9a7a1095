from typing import Any

import click

from admit.cli.help import RequestCommand
from admit.cli.options import (
    open_machine,
    request_from,
    request_options,
    reservation_option,
    setting_options,
)


@click.command(
    cls=RequestCommand,
    short_help="Queue a command, print its id, and return. It outlives the terminal.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--on",
    metavar="HOSTS",
    multiple=True,
    help="Run on whichever of these frees first: node1,node2, any, or here.  [here]",
)
@click.option(
    "--after", metavar="IDS", multiple=True, help="Once these have succeeded; else it is skipped."
)
@click.option("--after-any", metavar="IDS", multiple=True, help="Once these have ended, however.")
@click.option("--begin", metavar="TIME", help="Not before then: 22:00, 2027-01-07 09:00, or +2h.")
@click.option(
    "--retries", type=int, default=0, metavar="N", help="Run again if it fails or is lost.  [0]"
)
@click.option(
    "--log",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Add its output to this file.  [under ~/.local/state/admit]",
)
@click.option("--follow", is_flag=True, help="Then show its output, and exit as it does.")
@reservation_option
@request_options
@setting_options()
@click.argument("command", nargs=-1, required=True, type=click.Path(readable=False))
def submit(command: tuple[str, ...], quiet: bool, follow: bool, **options: Any) -> int:
    """Queue COMMAND, print its id, and return. It outlives the terminal, and a reboot while queued.

    It runs in this folder, with this environment and no input. With -n 0 it needs no GPU.

    \b
    Examples:
      id=$(admit submit -n 2 -- python train.py)
      admit submit --on any --after $id -- python eval.py
      admit submit --begin 22:00 --retries 2 --time-limit 8h -- ./nightly.sh
    """
    from admit.batch.commands import submission
    from admit.util.job_names import default_name

    own = {
        key: options.pop(key)
        for key in ("on", "after", "after_any", "retries", "log", "reservation")
    }
    if (begin := options.pop("begin")) is not None:
        from admit.util.moments import parse_begin
        from admit.util.parsing import named

        own["begin_at"] = named("--begin", parse_begin, begin)
    if (options["n"] or "").strip() == "0":
        own["needs_gpu"], options["n"] = False, None
    request = request_from(options, default_name(command))
    with open_machine(quiet) as machine:
        job = submission.submit(machine, command, request, submission.SubmitOptions(**own))
        click.echo(job.id)
        if not follow:
            return 0
        from admit.cli.render.jobs import follow_job

        return follow_job(machine, job.id)
