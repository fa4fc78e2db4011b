"""Records and plain values as a tree of JSON, with the arrays beside it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._storage.annotations import PLAIN_KINDS, check_type
from sktorch_tab._storage.records import build, name_of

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
