"""Plain dataclasses to and from JSON objects.

Records come from other people's files and from Redis, so every value is checked against its
field's type. Unknown keys are skipped, which lets a later release add some. A value equal to its
field's default is left out, so **defaults are part of the stored format** and never change.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Record = dict[str, Any]
_Data = TypeVar("_Data")
_Decoder = Callable[[Any], Any]
_Group = tuple[str, Any, set[str]]
"""A group's name, its type and the names of its fields."""
_LARGEST_NUMBER = 2**53
GROUP = {"group": True}
"""The metadata of a field that is a dataclass, and whose own fields are stored in its place."""


def to_record(data: Any) -> Record:
    record = {}
    for name, default, is_group in _stored_fields(typing.cast(Any, type(data))):
        if (value := getattr(data, name)) is not default and value != default:
            if is_group:
                record.update(to_record(value))
            else:
                record[name] = encode(value)
    return record


def from_record(kind: type[_Data], record: object) -> _Data:
    """Build a `kind`, or raise ValueError."""
    if not isinstance(record, dict):
        raise ValueError("a record is a JSON object")
    decoders, required, groups = _decoders(typing.cast(Any, kind))
    values = {key: decoders[key](raw) for key, raw in record.items() if key in decoders}
    for name, group, keys in groups:
        if found := keys.intersection(values):
            values[name] = _made(group, {key: values.pop(key) for key in found})
    if required is not None and required <= values.keys():
        return _made(kind, values)
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _made(kind: type[_Data], values: Record) -> _Data:
    """Skip `__init__`, which sets dozens of fields one by one and is most of the cost of reading a
    large pool. A field that is left out falls back on its default, which the class has."""
    data = object.__new__(kind)
    object.__setattr__(data, "__dict__", values)
    return data


def changed(data: _Data, fields: Mapping[str, Any]) -> _Data:
    """Like `dataclasses.replace`, but a field may also be one of a group's."""
    own = dict(fields)
    for name, _, keys in _decoders(typing.cast(Any, type(data)))[2]:
        if in_group := {key: own.pop(key) for key in keys & own.keys()}:
            own[name] = dataclasses.replace(getattr(data, name), **in_group)
    return typing.cast(_Data, dataclasses.replace(typing.cast(Any, data), **own))


def from_text(kind: type[_Data], text: str | bytes | None) -> _Data | None:
    """Build a `kind` from its JSON. None for junk, or for no text."""
    try:
        return from_record(kind, loads(text or ""))
    except ValueError:
        return None


def to_text(data: Any, **first: object) -> str:
    """A dataclass as a line of JSON, after any such keys as `format`."""
    return dumps(first | to_record(data))


def dumps(record: Mapping[str, Any]) -> str:
    return json.dumps(record, separators=(",", ":"))


def loads(text: str | bytes) -> Record:
    """Parse one JSON object, or raise ValueError."""
    try:
        record = json.loads(text)
    except RecursionError:
        record = None
    if not isinstance(record, dict):
        raise ValueError("a record is a JSON object")
    return record


def observed(default: _Data) -> _Data:
    """A field that each reader works out for itself, and that is never stored."""
    return dataclasses.field(default=default, metadata={"observed": True})


def _is_stored(field: dataclasses.Field[Any]) -> bool:
    return not field.metadata.get("observed")


def encode(value: Any) -> Any:
    """One field's value as JSON has it."""
    if type(value) in (str, int, float):
        return value
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    return to_record(value) if dataclasses.is_dataclass(value) else value


@functools.cache
def _stored_fields(kind: Any) -> list[tuple[str, Any, bool]]:
    """Each one's name, its default, and whether it is a group."""
    stored = filter(_is_stored, dataclasses.fields(kind))
    return [(f.name, f.default, f.metadata == GROUP) for f in stored]


@functools.cache
def _decoders(kind: Any) -> tuple[dict[str, _Decoder], set[str] | None, list[_Group]]:
    """A decoder for each field; the fields with no default, or None if `__init__` must run; and
    the groups."""
    fields = dataclasses.fields(kind)
    required = {f.name for f in fields if f.default is dataclasses.MISSING}
    decoders = {f.name: _decoder(f.type) for f in fields if _is_stored(f) and f.metadata != GROUP}
    groups = [(f.name, f.type, set(vars(f.default))) for f in fields if f.metadata == GROUP]
    for _, group, _ in groups:
        decoders |= _decoders(typing.cast(Any, group))[0]
    return decoders, None if hasattr(kind, "__post_init__") else required, groups


def _decoder(annotation: Any) -> _Decoder:
    if dataclasses.is_dataclass(annotation):
        return functools.partial(from_record, typing.cast(type, annotation))
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        present = _decoder(typing.get_args(annotation)[0])
        return lambda raw: None if raw is None else present(raw)
    if typing.get_origin(annotation) is tuple:
        item = _decoder(typing.get_args(annotation)[0])
        return lambda raw: tuple(map(item, _checked((list,), raw)))
    if annotation in (int, float):
        return functools.partial(_number, (int, annotation))
    return lambda raw: raw if type(raw) is annotation else _checked((annotation,), raw)


def _checked(kinds: tuple[type, ...], raw: Any) -> Any:
    if type(raw) not in kinds:
        raise ValueError(f"expected {kinds[-1].__name__}, found {type(raw).__name__}")
    return raw


def _number(kinds: tuple[type, ...], raw: Any) -> Any:
    if type(raw) not in kinds or not 0 <= raw <= _LARGEST_NUMBER:  # false for NaN too
        raise ValueError(f"expected {kinds[-1].__name__} in range")
    return raw
