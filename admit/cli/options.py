"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

from admit.cli.output import say
from admit.errors import AdmitError, BadRequest
from admit.util.text import say_nothing

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.model.request import Request

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SETTINGS = {
    "redis_url": (
        "URL",
        "Redis to coordinate through. Other users can see a flag: prefer $ADMIT_REDIS_URL.",
    ),
    "lock_dir": ("DIR", "The claim folder that this host's users share.  [/tmp/admit]"),
    "host": ("NAME", "This machine's name in the pool."),
    "namespace": ("NAME", "Keeps pools in one Redis apart.  [default]"),
    "ttl": ("TIME", "How long a lease outlasts its last renewal.  [30s]"),
    "on_outage": ("local|wait|fail", "What to do while Redis is unreachable.  [local]"),
}
_REQUEST = (
    ("-n", "COUNT", "How many: 2, 1-4 (as many as are free), all, or 1-all.  [1]"),
    ("--devices", "LIST", "Only these, by nvidia-smi index or UUID: 0,2-3."),
    ("--exclude", "LIST", "Never these."),
    ("--model", "TEXT", "Only cards so named: A100."),
    ("--min-mem", "SIZE", "Only cards of at least this size as sold: 40G."),
    ("--mig", "PROFILE", "A MIG instance: any, or 1g.10gb."),
    ("--share", "SIZE", "Share a device with other sharers, using this much memory: 10G."),
    ("--max-used", "SIZE", "Accept a device with this much memory in outside use: 2G or 5%."),
    ("--max-util", "PERCENT", "Also require utilisation of at most this: 10%."),
    ("--order", "topology|first|memory|random", "Which free devices to prefer.  [topology]"),
    ("--max-wait", "TIME", "Give up after this long, with exit status 75: 10m."),
    ("--fallback", "cpu", "Go on with no GPU instead of failing or giving up."),
    ("--priority", "low|normal|high", "Place in the queue.  [normal]"),
    ("--name", "TEXT", "A label for status and dashboards."),
    ("--project", "TEXT", "What its hours are for, in reports.  [$ADMIT_PROJECT]"),
    ("--ids", "auto|index|uuid", "The form of CUDA_VISIBLE_DEVICES.  [auto]"),
    ("--time-limit", "TIME", "End it after this long; a job exits with status 124."),
    ("--idle-timeout", "TIME", "End it after this long with no work on its devices."),
    ("--kill-after", "TIME", "The time between SIGTERM and SIGKILL when a job is ended.  [30s]"),
)


def setting_options(hidden: bool = True) -> Callable[[_Function], _Function]:
    """Flags for settings. They work on both sides of a subcommand's name, and are listed once."""

    def remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta.setdefault("settings", {})[option.name] = value

    def decorate(command: _Function) -> _Function:
        for name, (metavar, text) in reversed(_SETTINGS.items()):
            if name != "host" or not hidden:  # `admit drain --host` means something else
                command = click.option(
                    _flag(name),
                    metavar=metavar,
                    help=text,
                    hidden=hidden,
                    expose_value=False,
                    callback=remember,
                    shell_complete=functools.partial(_complete_choice, metavar),
                )(command)
        return command

    return decorate


def request_options(command: _Function) -> _Function:
    """Add the request options to a command. It gets them as keywords, for `request_from`."""
    command = quiet_option(command)
    command = click.option("--no-wait", is_flag=True, help="Give up at once: --max-wait 0.")(
        command
    )
    text = "Inside a job or a reservation, ask for GPUs of its own instead of drawing from those."
    command = click.option("--no-nest", is_flag=True, help=text)(command)
    text = "Use GPUs that nobody else wants, outside any quota, and be ended when someone does."
    command = click.option("--preemptible", is_flag=True, help=text)(command)
    for flag, metavar, text in reversed(_REQUEST):
        complete = functools.partial(_complete_choice, metavar)
        multiple = metavar == "LIST"
        option = click.option(
            flag, metavar=metavar, help=text, multiple=multiple, shell_complete=complete
        )
        command = option(command)
    return command


def reservation_option(command: _Function) -> _Function:
    text = "Run inside this reservation of yours."
    option = click.option(
        "--in", "reservation", metavar="ID", help=text, shell_complete=complete_id
    )
    return option(command)


def quiet_option(command: _Function) -> _Function:
    return click.option("-q", "--quiet", is_flag=True, help="Say nothing but errors.")(command)


def request_from(options: dict[str, Any], default_name: str = "") -> "Request":
    from admit.admission.environment import project_meant
    from admit.model.request import parse_request

    options = {name: value for name, value in options.items() if value not in (None, ())}
    if options.pop("no_wait"):
        if "max_wait" in options:
            raise BadRequest("--no-wait and --max-wait contradict each other", "give one")
        options["max_wait"] = 0
    options["project"] = project_meant(options.get("project"))
    return parse_request(_flag, **{"name": default_name} | options)


def open_machine(quiet: bool = False) -> "Machine":
    from admit.machine.machine import Machine
    from admit.settings import load_settings

    flags = click.get_current_context().meta.get("settings", {})
    tell = say_nothing if quiet else say
    return Machine(load_settings(tell, **flags), tell)


def complete_id(
    context: click.Context, option: click.Parameter, typed: str
) -> list[CompletionItem]:
    from admit.machine.machine import Machine
    from admit.manage.cancel import local_claims
    from admit.settings import load_settings
    from admit.util.text import printable

    try:
        with Machine(load_settings()) as machine:
            claims = local_claims(machine)
    except AdmitError:
        return []
    shown = {claim.job or claim.id: printable(claim.who) for claim in claims}
    return [CompletionItem(key, help=who) for key, who in shown.items() if key.startswith(typed)]


def _complete_choice(
    metavar: str, context: click.Context, option: click.Parameter, typed: str
) -> list[str]:
    return [word for word in metavar.split("|") if word.islower() and word.startswith(typed)]


def _flag(name: str) -> str:
    return "-n" if name == "n" else "--" + name.replace("_", "-")
