"""Declaring a command and its options, each option in a line.

click's own `Path`, `--help` and `--version` each look for a translation when they are made, which
slows every start. admit has no translations, so it has plain ones here.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import click

from admit.errors import BadRequest
from admit.util.parsing import named

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Function = TypeVar("Function", bound=Callable[..., Any])


class _Path(click.types.StringParamType):
    name = "path"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        return click.Path().shell_complete(ctx, param, incomplete)


PATH = _Path()
"""Completes as a path, and checks nothing: admit's own errors also give the fix."""


class Decorator(Protocol):
    def __call__(self, function: Function, /) -> Function: ...


def option(
    names: str, metavar: str, text: str, parse: Callable[[Any], object] | None = None, **more: Any
) -> Decorator:
    """An option with a value. `names` has its flags, and its parameter's name if that differs.

    A metavar like `low|high` is also what the shell completes.
    """
    words = names.split()
    if parse:
        more["callback"] = lambda _, __, v: None if v is None else named(words[0], parse, v)
    if "|" in metavar or metavar.islower():
        more["shell_complete"] = lambda _, __, typed: [
            word for word in metavar.split("|") if word.startswith(typed)
        ]
    return click.option(*words, metavar=metavar, help=text, **more)


def repeatable(names: str, metavar: str, text: str, **more: Any) -> Decorator:
    return option(names, metavar, text, multiple=True, **more)


def one_file(names: str, text: str) -> Decorator:
    """An option that names a file of work. A second is refused, or the first would go unrun."""
    return repeatable(names, "FILE", text, parse=_only_one, type=PATH)


def _only_one(paths: Sequence[str]) -> str | None:
    if len(paths) > 1:
        raise BadRequest(f"it takes one file, not {len(paths)}", "join them into one")
    return paths[0] if paths else None


def flag(names: str, text: str) -> Decorator:
    return click.option(*names.split(), is_flag=True, help=text)


def printing_flag(names: str, text: str, answer: Callable[[click.Context], str]) -> click.Option:
    """A flag that prints an answer and exits, before any other option is looked at."""

    def show(context: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            click.echo(answer(context))
            context.exit()

    return click.Option(
        names.split(), is_flag=True, is_eager=True, expose_value=False, callback=show, help=text
    )


def together(*decorators: Decorator) -> Decorator:
    """One decorator for several, in the order in which they would be written."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate
