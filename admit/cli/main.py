"""The entry point: finding the subcommand, and turning every failure into one line."""

import contextlib
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

import click

import admit
from admit.cli.help import COMMANDS, CommandsFirst
from admit.cli.options import setting_options
from admit.errors import AdmitError, BadRequest, PasswordRefused
from admit.job.signals import Interrupted, exit_as
from admit.util.declare import printing_flag
from admit.util.speech import say_last, speaker

# How long an exit waits for remarks that a blocked stderr has not taken.
_LAST_WORDS_SECONDS = 2.0

# What people type out of habit, and the command of Slurm's that has the hint for it.
_OTHERS_WORDS = {"queue": "squeue", "ps": "squeue", "kill": "scancel"}


class _LazyGroup(CommandsFirst):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*COMMANDS, "_remote", "_part", "_attach", "_password"):
            from admit.batch.slurm.hints import FOR_COMMANDS

            hint = FOR_COMMANDS.get(_OTHERS_WORDS.get(cmd_name, cmd_name))
            if hint and not ctx.resilient_parsing:
                raise BadRequest(f"there is no command {cmd_name}", hint)
            return None
        name = cmd_name.lstrip("_")
        command: click.Command = getattr(importlib.import_module(f"admit.cli.{name}"), name)
        return command


@click.group(
    cls=_LazyGroup,
    params=[
        printing_flag(
            "--version", "Show the version and exit.", lambda _: f"admit {admit.__version__}"
        )
    ],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@setting_options(hidden=False)
@click.pass_context
def cli(context: click.Context) -> None:
    """Share GPU machines without a cluster manager.

    \b
    Examples:
      admit run -n 1 -- python train.py    wait for a GPU, run, release
      admit submit -- python train.py      queue it, and log out
      admit status                         who has what, and who waits
      ADMIT_SIMULATE=4 admit status        try it with no GPU
    """
    if not context.invoked_subcommand:
        click.echo(context.get_help())


def main() -> NoReturn:
    # Stdout escapes what its encoding lacks, and fails like any other file if it is closed.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = _run()
    with contextlib.suppress(Interrupted, KeyboardInterrupt):
        speaker.finish(_LAST_WORDS_SECONDS)
    if status and "--export" in sys.argv and "reserve" in sys.argv and "--" not in sys.argv:
        with contextlib.suppress(OSError):
            print("false")  # so that `eval "$(admit reserve --export)"` fails too
    exit_as(status)


def _misuse(error: click.UsageError) -> str:
    """A flag of Slurm's gets its own hint, since the one that is spelt most like it may mislead."""
    if isinstance(error, click.NoSuchOption) and error.ctx:
        from admit.batch.slurm.hints import hint_for

        known = [flag for parameter in error.ctx.command.params for flag in parameter.opts]
        if hint := hint_for(error.option_name, known):
            return f"`{error.ctx.command_path}` has no {error.option_name}; {hint}"
    command = error.ctx.command_path if error.ctx else "admit"
    return f"{' '.join(error.format_message().split()).rstrip('.')}; see `{command} --help`"


def _with_way_to_join(error: PasswordRefused) -> str:
    from admit.machine.machine import Machine
    from admit.settings import load_settings

    with contextlib.suppress(AdmitError):
        if way := Machine(load_settings()).way_to_join():
            return f"{error}, or {way}"
    return str(error)


def _run() -> int:
    try:
        status = cli.main(prog_name="admit", standalone_mode=False) or 0
        sys.stdout.flush()
        return int(status)
    except PasswordRefused as error:
        say_last(_with_way_to_join(error))
        return error.exit_status
    except AdmitError as error:
        say_last(str(error))
        return error.exit_status
    except click.UsageError as error:
        say_last(_misuse(error))
        return 2
    except Interrupted as interrupted:
        return -interrupted.number
    except (click.Abort, KeyboardInterrupt):
        return -signal.SIGINT
    except BrokenPipeError:
        return -signal.SIGPIPE
    except ImportError as error:
        say_last(f"can't load {error.name}; install admit again, and repeat the command")
        return AdmitError.exit_status
    except OSError as error:
        path = (
            f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        )
        say_last(f"{error.strerror or error}{path}; check disk space, permissions and `ulimit -a`")
        return AdmitError.exit_status
