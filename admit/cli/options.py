"""Options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from admit.cli.help import RequestCommand
from admit.errors import AdmitError, BadRequest
from admit.util.declare import Decorator, Function, flag, option, repeatable, together
from admit.util.speech import say
from admit.util.text import say_nothing

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from admit.batch.commands.changes import Changes
    from admit.machine.machine import Machine
    from admit.model.request import Request

_SETTINGS = (
    ("--redis-url", "URL", "The pool's Redis. Others can see a flag, so prefer $ADMIT_REDIS_URL."),
    ("--lock-dir", "DIR", "The claim folder that this host's users share.  [/tmp/admit]"),
    ("--host", "NAME", "This machine's name in the pool."),
    ("--namespace", "NAME", "Keeps pools in one Redis apart.  [default]"),
    ("--ttl", "TIME", "How long a lease outlasts its last renewal.  [30s]"),
    ("--on-outage", "local|wait|fail", "What to do while Redis is unreachable.  [local]"),
)
quiet_option = flag("-q --quiet", "Say nothing but errors.")
live_option = flag("--live", "Run the code as it is at the start, and not as it is now.")
after_options = together(
    repeatable("--after", "IDS", "Once these jobs or sweeps have succeeded; else it is skipped."),
    repeatable("--after-any", "IDS", "Once these have ended, however."),
)
request_options = together(
    option("-n", "COUNT", "How many: 2, 1-4 (as many as are free), all, or 1-all.  [1]"),
    repeatable("--devices", "LIST", "Only these, by nvidia-smi index or UUID: 0,2-3."),
    repeatable("--exclude", "LIST", "Never these."),
    option("--model", "TEXT", "Only cards so named: A100."),
    option("--min-mem", "SIZE", "Only cards of at least this size as sold: 40G."),
    option("--mig", "PROFILE", "A MIG instance: any, or 1g.10gb."),
    option("--share", "SIZE", "Share a device with other sharers, using this much memory: 10G."),
    option("--max-used", "SIZE", "Accept a device with this much memory in outside use: 2G or 5%."),
    option("--max-util", "PERCENT", "Also require utilisation of at most this: 10%."),
    option("--order", "topology|first|memory|random", "Which free devices to prefer.  [topology]"),
    option("--max-wait", "TIME", "Give up after this long, with exit status 75: 10m."),
    option("--fallback", "cpu", "Go on with no GPU instead of failing or giving up."),
    option("--priority", "low|normal|high", "Place in the queue.  [normal]"),
    option("--name", "TEXT", "A label for status and dashboards."),
    option("--project", "TEXT", "What its hours are for, in reports.  [$ADMIT_PROJECT]"),
    option("--ids", "auto|index|uuid", "The form of CUDA_VISIBLE_DEVICES.  [auto]"),
    option("--time-limit", "TIME", "End it after this long; a job exits with status 124."),
    option("--idle-timeout", "TIME", "End it after this long with no work on its devices."),
    option("--kill-after", "TIME", "The time from SIGTERM to SIGKILL when it is ended.  [30s]"),
    flag("--preemptible", "Use idle GPUs, outside any quota, and be ended when they are wanted."),
    flag("--no-nest", "Inside a job or a reservation, ask for other GPUs than those that it has."),
    flag("--no-wait", "Give up at once: --max-wait 0."),
    quiet_option,
)
"""A command gets these as keywords, for `request_from`."""


def change_options(function: Function) -> Function:
    """The request options and `--unset`, as keywords for `changes_from`. None has a default."""
    unset = repeatable("--unset", "OPTIONS", "Lift these request options: min-mem,time-limit.")
    function = together(unset, request_options)(function)
    for parameter in vars(function)["__click_params__"]:
        parameter.help = parameter.help.partition("  [")[0]
    return function


def setting_options(hidden: bool = True) -> Decorator:
    """Flags for settings. They work on both sides of a subcommand's name, and are listed once."""

    def remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta.setdefault("settings", {})[option.name] = value

    # After a subcommand's name, as in `admit drain --host`, that flag means something else.
    rows = (row for row in _SETTINGS if row[0] != "--host" or not hidden)
    return together(
        *(option(*r, hidden=hidden, expose_value=False, callback=remember) for r in rows)
    )


def command(summary: str, **more: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """`click.command`, for one that takes the flags for settings."""
    return lambda function: click.command(short_help=summary, **more)(setting_options()(function))


def job_command(summary: str) -> Callable[[Callable[..., Any]], click.Command]:
    """A `command` that ends in a job's own, whose options are not admit's."""
    return command(summary, cls=RequestCommand, context_settings={"allow_interspersed_args": False})


def refuse_together(**given: object) -> None:
    if len(flags := [flag_for(name) for name, is_given in given.items() if is_given]) > 1:
        raise BadRequest(f"{flags[0]} and {flags[1]} contradict each other", "give one")


def request_from(options: dict[str, Any], default_name: str = "") -> "Request":
    from admit.admission.environment import project_meant
    from admit.model.request import parse_request

    options = _given(options)
    options["project"] = project_meant(options.get("project"))
    return parse_request(flag_for, **{"name": default_name} | options)


def changes_from(options: dict[str, Any]) -> "Changes":
    from admit.batch.commands.changes import parse_changes

    typed = {name: value for name, value in _given(options).items() if value is not False}
    unset = typed.pop("unset", ())
    return parse_changes(flag_for, typed, unset)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in options.items() if value not in (None, ())}
    refuse_together(no_wait=options["no_wait"], max_wait="max_wait" in options)
    if options.pop("no_wait"):
        options["max_wait"] = 0
    return options


def open_machine(quiet: bool = False) -> "Machine":
    from admit.machine.machine import Machine
    from admit.settings import load_settings

    flags = click.get_current_context().meta.get("settings", {})
    tell = say_nothing if quiet else say
    return Machine(load_settings(tell, **flags), tell)


def complete_id(context: click.Context, _: click.Parameter, typed: str) -> "list[CompletionItem]":
    from click.shell_completion import CompletionItem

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


reservation_option = option(
    "--in reservation", "ID", "Run inside this reservation of yours.", shell_complete=complete_id
)


def flag_for(name: str) -> str:
    return "-n" if name == "n" else "--" + name.replace("_", "-")
