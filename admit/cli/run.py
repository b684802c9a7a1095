import os
from typing import Any

import click

from admit.cli.options import (
    job_command,
    open_machine,
    refuse_together,
    request_from,
    request_options,
    reservation_option,
)
from admit.errors import BadRequest
from admit.job.port import Port, exact_port, parse_port, with_port
from admit.util.declare import PATH, flag, option, repeatable


@job_command("Wait for GPUs, run a command on them, and release them.")
@repeatable("--on", "HOSTS", "Whichever frees first: node1,node2, any, or here.  [here]")
@option("--port", "N", "Have localhost:N here reach the job's own port, {port}.", parse_port)
@flag("--live", "With --on: run the code that the host has, even if yours differs.")
@request_options
@reservation_option
@click.argument("command", nargs=-1, required=True, type=PATH)
def run(
    command: tuple[str, ...],
    on: tuple[str, ...],
    port: int | None,
    live: bool,
    quiet: bool,
    reservation: str | None,
    **options: Any,
) -> int:
    """Wait for GPUs, run COMMAND on them, and release them.

    The job keeps your terminal, input and signals, and admit exits as the job did. admit's own
    statuses are 75 (gave up), 124 (a limit), 125 (failed), 126 and 127 (can't run COMMAND).

    \b
    Examples:
      admit run -- python train.py
      admit run -n 2 --min-mem 40G --max-wait 1h -- torchrun --nproc-per-node 2 train.py
      admit run --share 10G -- python serve.py
      admit run --on any -- bash
      admit run --on any --port 8888 -- jupyter lab --port {port}
    """
    from admit.job.command import Command
    from admit.job.escapes import check_command
    from admit.job.run import run_job
    from admit.util.job_names import default_name

    request, machine = request_from(options, default_name(command)), open_machine(quiet)
    if not port and "{port}" in (word.rpartition("=")[2] for word in command):
        raise BadRequest("{port} is filled in only under --port", "add it, as in --port 8888")
    if on:
        from admit.attach.near_end import fill_closed_streams, run_on
        from admit.batch.commands.submission import hosts_meant

        if addresses := hosts_meant(machine.settings, on):
            refuse_together(on=True, **{"in": reservation is not None})
            fill_closed_streams()
            with machine:
                return run_on(machine, request, command, addresses, port, live)
    checked = Command(with_port(command, port) if port else command)
    check_command(command)
    own_port = exact_port(port) if port else Port()
    if reservation is not None:
        from admit.admission.nesting import in_contradicts_no_nest
        from admit.manage.reservations import reservation_to_run_in

        if request.no_nest:
            raise in_contradicts_no_nest()
        os.environ["ADMIT_LEASE"] = reservation_to_run_in(machine, reservation).id
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    return run_job(machine, request, checked, own_port, means_to_nest=reservation is not None)
