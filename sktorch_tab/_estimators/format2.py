"""Format 2, read as the records of the present format. Format 1 passes through here too."""

from collections.abc import Callable
from typing import Any

from sktorch_tab._storage import records

Fields = dict[str, Any]
# For each record that has changed since, what makes its present form of its old fields.
MIGRATIONS: dict[str, Callable[[Fields], Any]] = {}


def build(record: str, /, **fields: Any) -> Any:
    """Return the present form of the record that had this name and these fields."""
    if record in MIGRATIONS:
        return MIGRATIONS[record](fields)
    return records.build(record, **fields)


def build_record(tag: str, content: list[Any]) -> Any:
    """Return what `build` does for a node of a stored tree."""
    return build(tag, **dict(content))
