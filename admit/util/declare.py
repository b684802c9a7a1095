"""Declaring a command and its options, each option in a line."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import click

from admit.util.parsing import named

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(readable=False, allow_dash=True)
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


def flag(names: str, text: str) -> Decorator:
    return click.option(*names.split(), is_flag=True, help=text)


def together(*decorators: Decorator) -> Decorator:
    """One decorator for several, in the order in which they would be written."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate
