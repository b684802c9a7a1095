from typing import Any

import click

from admit.cli.options import open_machine, request_from, request_options, setting_options


@click.command(
    short_help="Wait for GPUs, run a command on them, and release them.",
    context_settings={"allow_interspersed_args": False},
)
@request_options
@setting_options()
@click.argument("command", nargs=-1, required=True, type=click.Path(readable=False))
def run(command: tuple[str, ...], quiet: bool, **options: Any) -> int:
    """Wait for GPUs, run COMMAND on them, and release them.

    The job keeps your terminal, input and signals, and admit exits as the job did. admit's own
    statuses are 75 (gave up), 124 (a limit), 125 (failed), 126 and 127 (can't run COMMAND).

    \b
    Examples:
      admit run -- python train.py
      admit run -n 2 --min-mem 40G --max-wait 1h -- torchrun --nproc-per-node 2 train.py
      admit run --mig any --no-wait --fallback cpu -- python evaluate.py
      admit run --share 10G -- python serve.py
    """
    from admit.job.command import Command
    from admit.job.run import default_name, run_job

    request = request_from(options, default_name(command))
    return run_job(open_machine(quiet), request, Command(command))
