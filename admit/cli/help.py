"""`--help` with what most people need first, and the rest apart."""

import click

from admit.util.declare import printing_flag

_COMMON = (
    *("--grid", "--file", "--table", "--count", "--resume"),
    *("-n", "--for", "--begin", "--on", "--port", "--name"),
    *("--min-mem", "--model", "--share", "--time-limit", "--max-wait", "--after", "--retries"),
    *("--parallel", "--retry-failed", "--detach", "--dry-run", "--export", "-h"),
)
_FOR_ADMINS = (
    *("drain", "undrain", "forget", "policy", "report"),
    *("server", "setup", "invite", "backup", "restore"),
)
COMMANDS = (
    *("run", "submit", "jobs", "logs", "wait", "retry", "update", "diff", "status", "sweep"),
    *(
        "results",
        "reserve",
        "extend",
        "release",
        "cancel",
        *_FOR_ADMINS,
        "join",
        "doctor",
        "demo",
        "completion",
    ),
)
_HELP = printing_flag("-h --help", "Show this message and exit.", click.Context.get_help)


class _Command(click.Command):
    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP


class RequestCommand(_Command):
    """A command that asks for devices, and so has too many options to read in one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        params = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        rows = {min(p.opts, key=len): row for p in params if (row := p.get_help_record(ctx))}
        with formatter.section("Options"):
            formatter.write_dl([rows.pop(flag) for flag in _COMMON if flag in rows])
        with formatter.section("Less common options"):
            formatter.write_dl(list(rows.values()))


class CommandsFirst(_Command, click.Group):
    """Lists the commands by who uses them, and only then the flags for settings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = filter(None, (self.get_command(ctx, name) for name in self.list_commands(ctx)))
        rows = [(str(c.name), c.get_short_help_str(formatter.width - 16)) for c in commands]
        with formatter.section("Commands"):
            formatter.write_dl([row for row in rows if row[0] not in _FOR_ADMINS])
        with formatter.section("Commands for running a lab"):
            formatter.write_dl([row for row in rows if row[0] in _FOR_ADMINS])
        click.Command.format_options(self, ctx, formatter)
