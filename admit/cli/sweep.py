import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from admit.cli.options import open_machine, request_from, request_options, setting_options
from admit.util.text import printable

if TYPE_CHECKING:
    from admit.machine.machine import Machine


@click.command(
    short_help="Run many trials on whatever GPUs come free, on any number of machines.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--grid",
    metavar="NAME=VALUES",
    multiple=True,
    help="A trial for each combination: lr=1e-3,1e-4 or seed=0..4. Use {NAME} in COMMAND.",
)
@click.option(
    "--file",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="A trial for each line, which is a shell command; - for stdin.",
)
@click.option("--count", type=int, metavar="N", help="Run COMMAND this many times.")
@click.option(
    "--parallel",
    type=int,
    metavar="N",
    help="The most trials at once on this machine.  [as many as fit]",
)
@click.option(
    "--retries",
    type=int,
    default=0,
    metavar="N",
    help="Try a failed trial again, up to this many times.  [0]",
)
@click.option("--retry-failed", is_flag=True, help="Run again the trials that have failed so far.")
@click.option("--restart", is_flag=True, help="Forget the results under this name; start afresh.")
@click.option(
    "--requeue-after",
    default="2m",
    metavar="TIME",
    help="Let others run this machine's trials once it has been silent this long.  [2m]",
)
@click.option(
    "--broken-after",
    type=int,
    default=10,
    metavar="N",
    help="Stop taking trials here when this many in a row fail at once; 0 for never.  [10]",
)
@click.option(
    "--log-dir",
    type=click.Path(readable=False, path_type=Path),
    metavar="DIR",
    help="Where each attempt's log goes.  [under ~/.local/state/admit/sweeps]",
)
@click.option(
    "--on",
    metavar="HOSTS",
    multiple=True,
    help="Start it on all of these: node1,node2, any, or here.  [here]",
)
@click.option("--detach", is_flag=True, help="Return at once; it outlives the terminal.")
@click.option("--dry-run", is_flag=True, help="Print each trial's command, and run nothing.")
@request_options
@setting_options()
@click.argument("command", nargs=-1, type=click.Path(readable=False))
def sweep(
    command: tuple[str, ...],
    on: tuple[str, ...],
    detach: bool,
    dry_run: bool,
    quiet: bool,
    **options: Any,
) -> int:
    """Run a trial for each point of a grid, each line of a file, or a number of times.

    Each trial has its own lease. Name the machines with --on, or start the same command on each;
    run it again to resume. --name is required. The exit status is 1 if any trial failed.

    \b
    Examples:
      admit sweep --name lr --grid lr=1e-3,1e-4 --grid seed=0..4 -- python train.py {lr} {seed}
      admit sweep --name eval --on any --detach --file commands.txt
      admit sweep --name bayes --count 50 -- wandb agent --count 1 ID
    """
    from admit.sweep.definition import define
    from admit.sweep.options import SweepOptions, check_name

    sources = options.pop("grid"), options.pop("file"), options.pop("count")
    sweep_options = SweepOptions.take_from(options)
    request = request_from(options)
    definition = define(command, *sources)
    if dry_run:
        shown = printable if sys.stdout.isatty() else str  # a pipe gets commands that run
        for trial in range(definition.total):
            sys.stdout.buffer.write(os.fsencode(shown(definition.shown(trial))) + b"\n")
        return 0
    check_name(request.name)

    with open_machine(quiet) as machine:
        if detach or _goes_to_other_hosts(machine, on):
            from admit.batch.sweeps.plan import make_plan
            from admit.batch.sweeps.sending import send_sweep
            from admit.cli.render.sweep_submission import show_sent

            plan = make_plan(command, *sources, definition, sweep_options)
            sent = send_sweep(machine, request, plan, definition, sweep_options, on)
            return show_sent(machine, request.name, plan, definition, sent, detach, quiet)

    from admit.cli.render.sweep_progress import run_with_display

    return run_with_display(machine.settings, request, definition, sweep_options, quiet)


def _goes_to_other_hosts(machine: "Machine", on: tuple[str, ...]) -> bool:
    if not on and not machine.settings.on:
        return False
    from admit.batch.submission import Options, destination

    return bool(destination(machine, Options(on=on))[1])
