"""Stored values checked against the type annotations of whatever is to receive them."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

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
    """Return the test for one annotation, made once because lists of levels can be long."""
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
