"""Dataclasses that are quick to define: subclass `Frozen` or `Mutable`.

`@dataclass` writes and compiles up to six methods for each class, at every start of every program.
These classes inherit theirs, which work from a class's fields. They are dataclasses to `replace`,
`fields` and the like. Of `field`'s options they heed the defaults, `repr` and `compare`.
"""

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):  # only type checkers read it, and Python 3.10 lacks it
        return lambda kind: kind


class _Layout:
    """A class's fields, in the forms that its methods need."""

    def __init__(self, kind: Any) -> None:
        fields = dataclasses.fields(kind)
        self.post_init = getattr(kind, "__post_init__", None)
        self.defaults = {f.name: f.default for f in fields}
        self.names = tuple(self.defaults)
        self.factories: dict[str, Callable[[], object]] = {
            f.name: f.default_factory for f in fields if callable(f.default_factory)
        }
        self.without_default = [f.name for f in fields if f.default is dataclasses.MISSING]
        self.shown = [f.name for f in fields if f.repr]
        self.compared = attrgetter(*(f.name for f in fields if f.compare))


class _Data:
    _layout: ClassVar[_Layout]

    def __init_subclass__(cls) -> None:
        if _Data in cls.__bases__:  # the two below, which have no fields
            return
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` makes one, which is slow
        cls._layout = _Layout(dataclasses.dataclass(init=False, repr=False, eq=False)(cls))

    def __init__(self, /, *ordered: object, **named: object) -> None:
        layout = self._layout
        given = dict(zip(layout.names, ordered, strict=False), **named) if ordered else named
        values = layout.defaults | given
        if len(given) != len(ordered) + len(named) or len(values) != len(layout.names):
            raise TypeError(f"{type(self).__name__} takes {', '.join(layout.names)}, each once")
        for name in layout.without_default:
            if name not in given:
                if name not in layout.factories:
                    raise TypeError(f"{type(self).__name__} needs {name}")
                values[name] = layout.factories[name]()
        object.__setattr__(self, "__dict__", values)
        if layout.post_init:
            layout.post_init(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._layout.compared(self) == self._layout.compared(other)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self._layout.shown)
        return f"{type(self).__qualname__}({', '.join(shown)})"


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Mutable(_Data):
    """Each subclass is as if it had `@dataclass`."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Frozen(_Data):
    """Each subclass is as if it had `@dataclass(frozen=True)`."""

    def __hash__(self) -> int:
        return hash(self._layout.compared(self))

    if not TYPE_CHECKING:  # or a type checker would allow any attribute to be set

        def __setattr__(self, name, value):
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

        def __delattr__(self, name):
            raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")
