import os
from typing import Any

import click

from admit.cli.options import (
    job_command,
    open_machine,
    request_from,
    request_options,
    reservation_option,
)
from admit.util.declare import PATH


@job_command("Wait for GPUs, run a command on them, and release them.")
@request_options
@reservation_option
@click.argument("command", nargs=-1, required=True, type=PATH)
def run(command: tuple[str, ...], quiet: bool, reservation: str | None, **options: Any) -> int:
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
    from admit.job.escapes import check_command
    from admit.job.run import run_job
    from admit.util.job_names import default_name

    request = request_from(options, default_name(command))
    machine, checked = open_machine(quiet), Command(command)
    check_command(command)
    if reservation is not None:
        from admit.admission.nesting import in_contradicts_no_nest
        from admit.manage.reservations import reservation_to_run_in

        if request.no_nest:
            raise in_contradicts_no_nest()
        os.environ["ADMIT_LEASE"] = reservation_to_run_in(machine, reservation).id
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    return run_job(machine, request, checked, means_to_nest=reservation is not None)
