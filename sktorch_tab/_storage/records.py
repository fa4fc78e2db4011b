"""The names under which classes are stored. Code may move, but these names stay."""

from collections.abc import Callable
from typing import Any

from sktorch_tab._storage.annotations import check_arguments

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
