import functools
import json
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from admit.cli.options import (
    after_options,
    job_command,
    live_option,
    open_machine,
    refuse_together,
    request_from,
    request_options,
)
from admit.errors import AdmitError, BadRequest
from admit.util.declare import PATH, flag, one_file, option, repeatable
from admit.util.files import os_error_as
from admit.util.moments import BEGIN_HELP, parse_begin
from admit.util.portable_text import native
from admit.util.speech import say
from admit.util.text import printable, quoted, say_nothing

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.sweep.definition import Definition, SweepInput

_ORDER = "after", "after_any"
_SOURCES = "grid", "count", "file", "table"
# They say what to do now, or are kept in another form, so `--resume` doesn't repeat them.
_NOT_REMEMBERED = (
    *_SOURCES,
    "name",
    "resume",
    "restart",
    "retry_failed",
    "extend",
    "literal",
    "same_code",
    "new_code",
    "begin",
)


@job_command("Run many trials on whatever GPUs come free, on any number of machines.")
@repeatable(
    "--grid",
    "NAME=VALUES",
    "A trial for each {NAME}: lr=1e-3,1e-4 or seed=0..4.",
)
@one_file("--file", "A trial for each line of shell; - for stdin.")
@one_file("--table", "A trial for each row of CSV or TSV. Use {COLUMN}.")
@option("--count", "N", "Run COMMAND this many times.", type=int)
@option("--resume", "NAME", "Go on with this sweep, in its folder and with its options.")
@flag("--extend", "Add this definition's new trials to the sweep.")
@option("--parallel", "N", "The most trials at once on a machine.  [all that fit]", type=int)
@option("--retries", "N", "Try a failed trial again this many times.  [0]", type=int, default=0)
@flag("--retry-failed", "Run again the trials that have failed so far.")
@flag("--restart", "Forget the results under this name; start afresh.")
@option(
    "--requeue-after",
    "TIME",
    "Give a silent machine's trials to others after this.  [2m]",
    default="2m",
)
@option(
    "--broken-after",
    "N",
    "Give a card or host up after N quick failures.  [10]",
    type=int,
    default=10,
)
@option(
    "--log-dir",
    "DIR",
    "Where logs go.  [under ~/.local/state/admit/sweeps]",
    type=PATH,
)
@repeatable("--on", "HOSTS", "Start it on all of these: node1,node2, any, or here.  [here]")
@after_options
@option("--begin", "TIME", BEGIN_HELP, parse_begin)
@flag("--same-code", "If the code has changed, go on with the sweep's.")
@flag("--new-code", "If the code has changed, go on with the present.")
@live_option
@flag("--literal", "Run it as written, where admit suspects a slip.")
@flag("--detach", "Return at once; it outlives the terminal.")
@flag("--dry-run", "Print each trial's command, and run nothing.")
@request_options
@click.argument("command", nargs=-1, type=PATH)
def sweep(
    command: tuple[str, ...], detach: bool, dry_run: bool, quiet: bool, **options: Any
) -> int:
    """Run a trial for each point of a grid, each line or row of a file, or a number of times.

    Each trial has its own lease. Name the machines with --on, or start the same command on each;
    run it again to resume. --name is required. The exit status is 1 if any trial failed.

    \b
    Examples:
      admit sweep --name lr --grid lr=1e-3,1e-4 --grid seed=0..4 -- python train.py {lr} {seed}
      admit sweep --name eval --on any --detach --file commands.txt
      admit sweep --name runs --table runs.csv -- python train.py --lr {lr} --gpu {gpu}
      admit sweep --name bayes --count 50 -- wandb agent --count 1 ID
      admit sweep --name test --after lr --detach --grid seed=0..4 -- python test.py {seed}
      admit sweep --resume lr
    """
    from admit.batch.records.old_code import tidy_code
    from admit.sweep.continuity import Continuity, Wishes
    from admit.sweep.definition import SweepInput, define
    from admit.sweep.joining import as_saved, check_folder, hand_to_running
    from admit.sweep.options import SweepOptions, check_name
    from admit.sweep.saved import Run

    source, flags = SweepInput(command, *map(options.pop, _SOURCES)), _typed_flags(options)
    typed_order = {*options["after"], *options["after_any"]}
    literal, resumed = options.pop("literal"), None
    same_code, new_code = options.pop("same_code"), options.pop("new_code")
    refuse_together(same_code=same_code, new_code=new_code, live=options["live"])
    refuse_together(same_code=same_code, restart=options["restart"])
    _check_end_of_grid(source)
    if (name := options.pop("resume")) is not None:
        if source != SweepInput() or options["name"] is not None or options["extend"]:
            fix = "give only options, or give the whole definition with --name"
            raise BadRequest("--resume takes the name and the trials from the earlier run", fix)
        options["name"], resumed, flags = _resume(name, flags)
        options |= {key: _as_click_gives_it(flags[key]) for key in flags.keys() & options}
    live = options.pop("live") and not (same_code or new_code)
    if not live:
        flags.pop("live", None)
    after, after_any, begin = map(options.pop, ("after", "after_any", "begin"))
    on, sweep_options = options.pop("on"), SweepOptions.take_from(options)
    request = request_from(options)
    if request.project:  # even from the variable, which the shell that resumes it may lack
        flags["project"] = request.project
    definition = resumed or define(source, say_nothing if quiet else say, literal)
    if dry_run and not sweep_options.extend:
        return _print_commands(definition, 0, request.fewest)
    check_name(request.name)

    with open_machine(quiet) as machine:
        definition, known = as_saved(machine, request.name, definition.as_typed(), sweep_options)
        if dry_run:
            return _print_commands(definition, known, request.fewest)
        if not (resumed or literal or sweep_options.restart):
            check_folder(machine.settings, request.name)
        precondition = None
        if after or after_any or begin:
            from admit.batch.sweeps.held import precondition_of

            remembered = {*after, *after_any} - typed_order
            precondition = precondition_of(
                machine, request.name, after, after_any, begin, remembered
            )
            flags = {k: v for k, v in flags.items() if k not in _ORDER} | precondition.flags
        again = sweep_options.restart, sweep_options.retry_failed, bool(resumed)
        wishes = Wishes(live, same_code, new_code, *again)
        continuity = Continuity(machine, request.name, wishes, functools.partial(_fetch, machine))
        continuity.begin(definition)
        tidy_code(machine)
        is_held = precondition and precondition.holds
        if not is_held and hand_to_running(machine, request.name, definition, continuity):
            return 0
        from admit.cli.render.sweep_progress import Display, show_detached
        from admit.model.sweep import PENDING, RUNNING

        run = Run.here(flags)
        if detach or precondition or _goes_to_other_hosts(machine, on, request.no_nest):
            from admit.batch.sweeps.following import follow
            from admit.batch.sweeps.held import Precondition
            from admit.batch.sweeps.sending import send_sweep
            from admit.batch.sweeps.spec import make_spec

            spec = make_spec(definition, sweep_options)
            terms = sweep_options, on, run, continuity, precondition or Precondition()
            sent = send_sweep(machine, request, spec, definition, *terms)
            # A sweep with no trial left is summed up even with --detach, as it would be here.
            if detach and (sent.counts[PENDING] or sent.counts[RUNNING]):
                show_detached(machine, request.name, sent)
                return 0
            return follow(machine, request.name, definition, sent, spec, Display(quiet))

    from admit.sweep.run import run_here

    return run_here(
        machine.settings, request, definition, sweep_options, run, continuity, Display(quiet)
    )


def _fetch(machine: "Machine", version: str, hosts: Iterable[str]) -> None:
    from admit.batch.sweeps.gathering import fetch_sweeps_code

    fetch_sweeps_code(machine, version, hosts)


def _check_end_of_grid(source: "SweepInput") -> None:
    """Refuse `--grid x=1 2 -- cmd`, where the second value would be taken for the command."""
    if source.grid and "--" in source.command:
        word_before = sys.argv[-len(source.command) - 1]
        if word_before.endswith(source.grid[-1]):
            raise BadRequest(
                f"{quoted(source.command[0])} follows --grid {quoted(source.grid[-1])}, and would "
                "be taken for the command",
                "give each --grid one word, as in x=1,2 or x=0..7, and put -- before the command",
            )


def _typed_flags(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed and are worth remembering, as JSON can hold them."""
    source_of = click.get_current_context().get_parameter_source
    return {
        key: value
        for key, value in options.items()
        if key not in _NOT_REMEMBERED and source_of(key) is click.core.ParameterSource.COMMANDLINE
    }


def _as_click_gives_it(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _resume(typed: str, flags: dict[str, Any]) -> tuple[str, "Definition", dict[str, Any]]:
    """Go to a saved sweep's folder. Returns its name, its trials, and its flags under these."""
    from admit.sweep.saved import SavedSweep, saved_names
    from admit.util.parsing import parse_label

    name, settings = parse_label(typed), open_machine(quiet=True).settings
    files = SavedSweep(settings, name)
    if not (saved := files.definition()):
        names = ", ".join(sorted(saved_names(settings))[:10])
        fix = "run its whole command once" + f", or name one of {names}" * bool(names)
        raise AdmitError(f"this machine has no definition of a sweep {quoted(name)}", fix)
    run = files.run()
    if "log_dir" in flags:
        flags["log_dir"] = os.path.abspath(os.path.expanduser(flags["log_dir"]))
    folder = native(run.folder or ".")
    cause = f"can't enter {folder}, where sweep {quoted(name)} ran"
    with os_error_as(AdmitError, cause, "run its whole command in the right folder"):
        os.chdir(folder)
    if run.folder:
        os.environ["PWD"] = folder
    earlier = json.loads(run.flags)
    if flags.keys() & (waits := {"max_wait", "no_wait"}):
        earlier = {key: value for key, value in earlier.items() if key not in waits}
    return name, saved.definition, earlier | flags


def _print_commands(definition: "Definition", first: int, gpus: int | None) -> int:
    from admit.admission.environment import GPU_COUNT

    shown = printable if sys.stdout.isatty() else str  # a pipe gets commands that run
    for trial in range(first, definition.total):
        command = definition.shown(trial, {GPU_COUNT: str(gpus or 1)})
        sys.stdout.buffer.write(os.fsencode(shown(command)) + b"\n")
    return 0


def _goes_to_other_hosts(machine: "Machine", on: tuple[str, ...], no_nest: bool) -> bool:
    if not on and not machine.settings.on:
        return False
    from admit.batch.commands.submission import SubmitOptions, destination

    return bool(destination(machine, SubmitOptions(on=on), no_nest)[1])
