"""Stored values checked against the type annotations of whatever is to receive them.

The names under which classes are stored. Code may move, but these names stay.

Records and plain values as a tree of JSON, with the arrays beside it.
"""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

# Booleans, numbers, text and times. Records and raw bytes are left out.
PLAIN_KINDS = "biufSUMm"


def check_arguments(receiver: type, arguments: Any) -> None:
    """Raise unless `arguments` are what the constructor of `receiver` is annotated to take."""
    check_type(f"The fields of {receiver.__name__}", arguments, dict[str, object])
    hints, required = _signature(receiver)
    if unknown := sorted(arguments.keys() - hints.keys()):
        raise ValueError(f"{receiver.__name__} has no field {unknown[0]!r:.60}.")
    if missing := sorted(required - arguments.keys()):
        raise ValueError(f"{receiver.__name__} lacks its field {missing[0]!r}.")
    for name, value in arguments.items():
        check_type(f"{receiver.__name__}.{name}", value, hints[name])


def check_type(name: str, value: Any, hint: Any) -> None:
    """Raise unless `value` is of the type `hint`. `Any` stands for plain data."""
    if not _test(hint)(value):
        wanted = "plain data" if hint is Any else hint.__name__ if type(hint) is type else hint
        raise ValueError(f"{name} must be {wanted}. Got a {type(value).__name__}.")


def is_plain(value: Any) -> bool:
    """Return whether `value` is only scalars, arrays and containers of them."""
    if type(value) is np.ndarray:
        is_objects = value.dtype == object
        return all(map(is_plain, value.flat)) if is_objects else value.dtype.kind in PLAIN_KINDS
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return type(value) in (str, int, float, bool, NoneType)


@cache
def _signature(receiver: type) -> tuple[dict[str, Any], set[str]]:
    """Return the annotation of each argument, and the names of those without a default."""
    parameters = inspect.signature(receiver).parameters
    hints = get_type_hints(receiver.__init__)  # type: ignore[misc]
    required = {name for name, item in parameters.items() if item.default is item.empty}
    return {name: hints[name] for name in parameters}, required


@cache
def _test(hint: Any) -> Callable[[Any], bool]:
    """Return a type check for one annotation. It is cached, as lists of categories can be long."""
    origin, parts = get_origin(hint), get_args(hint)
    tests = [_test(part) for part in parts if part is not Ellipsis]
    if hint is Any:
        return is_plain
    if hint is object:
        return lambda value: True
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin is dict:
        keys, items = tests
        return lambda v: type(v) is dict and all(map(keys, v)) and all(map(items, v.values()))
    if origin is tuple and Ellipsis not in parts:
        return lambda v: (
            type(v) is tuple
            and len(v) == len(tests)
            and all(test(item) for test, item in zip(tests, v, strict=True))
        )
    if origin in (list, tuple, Sequence):
        containers = (list, tuple) if origin is Sequence else (origin,)
        return lambda value: type(value) in containers and all(map(tests[0], value))
    if origin is not None:
        raise TypeError(f"A stored value cannot be checked against {hint}.")
    if inspect.isabstract(hint):
        return lambda value: isinstance(value, hint)
    exact = (float, int) if hint is float else (hint,)
    return lambda value: type(value) in exact


RECORDS: dict[str, Any] = {}


def stored[C: type](name: str) -> Callable[[C], C]:
    """Let a dataclass be saved: its fields, under `name`."""

    def register(record: C) -> C:
        RECORDS[name] = record
        return record

    return register


def public[T](thing: T) -> T:
    """Let pickle and skops name `thing` by the public package that it is in, not by its file."""
    thing.__module__ = thing.__module__.partition("._")[0]
    return thing


def name_of(record: type) -> str | None:
    """Return the name under which `record` is stored, if it has one."""
    return next((name for name, known in RECORDS.items() if known is record), None)


def build(record: str, /, **fields: Any) -> Any:
    """Return the record of this name, unless a field is unknown or not as it is annotated."""
    if record not in RECORDS:
        raise ValueError(f"It holds an unknown {record!r:.60}.")
    check_arguments(RECORDS[record], fields)
    return RECORDS[record](**fields)


MAX_DEPTH = 32
# Makes an object from a tag that stands for no container, and from the content under it.
Builder = Callable[[str, list[Any]], Any]


def to_tree(value: Any) -> tuple[str, list[np.ndarray]]:
    """Return `value` as JSON text, and the arrays that the text points to."""
    arrays: list[np.ndarray] = []
    return json.dumps(_plain(value, arrays)), arrays


def build_record(tag: str, content: list[Any]) -> Any:
    """Return the record that `to_tree` wrote under `tag`."""
    return build(tag, **dict(content))


def from_tree(text: Any, arrays: Any, builder: Builder = build_record) -> Any:
    """Return what `to_tree` was given, or raise if it cannot have written this."""
    check_type("The arrays", arrays, list[np.ndarray])
    if any(array.dtype.kind not in PLAIN_KINDS for array in arrays):
        raise ValueError("The arrays must hold numbers, text or times.")
    # Each array serves once, so that a small file cannot stand for much.
    unused = dict(enumerate(arrays))

    def revived(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError("It is nested too deeply.")
        if isinstance(node, list):
            return [revived(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag == "array":
            if type(content) is not int or content not in unused:
                raise ValueError("It refers to an array that is missing or already used.")
            return unused.pop(content)
        check_type(f"The content of {tag!r:.60}", content, list)
        return _untagged(tag, revived(content, depth), builder)

    return revived(json.loads(text), 0)


def _plain(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return scalars and lists as they are, and all else as `{tag: content}`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":  # Objects, or strings.
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list | range | pd.Index | pd.Series):
        return [_plain(item, arrays) for item in value]
    tag, content = _tagged(value)
    return {tag: [_plain(item, arrays) for item in content]}


def _tagged(value: Any) -> tuple[str, Any]:
    if is_dataclass(value):
        if not (name := name_of(type(value))):
            raise TypeError(f"{type(value).__name__} has no name to be stored under.")
        return name, [[field.name, getattr(value, field.name)] for field in fields(value)]
    if isinstance(value, Mapping | pd.DataFrame):
        return "dict" if isinstance(value, Mapping) else "frame", map(list, value.items())
    if isinstance(value, tuple | np.ndarray):
        return "tuple" if isinstance(value, tuple) else "objects", value
    # What is left is shown and never computed with, such as a column named by a date.
    return "text", [str(value)]


def _untagged(tag: str, content: list[Any], builder: Builder) -> Any:
    match tag, content:
        case "dict", _:
            return dict(content)
        case "tuple", _:
            return tuple(content)
        case "frame", _:
            check_type("A frame", dict(content), dict[Any, list[Any]])
            return pd.DataFrame(dict(content))
        case "objects", _:
            check_type("An array of objects", content, Any)
            return np.array(content, dtype=object)
        case "text", [str(words)]:
            return words
    return builder(tag, content)
