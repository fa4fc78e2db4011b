"""Format 2, read as the records of the present format. Format 1 passes through here too."""

import math
from collections.abc import Callable
from typing import Any

from sktorch_tab._io.legacy import records  # noqa: F401
from sktorch_tab._utils import serialization

Fields = dict[str, Any]
# For each record that has changed since, what makes its present form of its old fields.
MIGRATIONS: dict[str, Callable[[Fields], Any]] = {}
# For each record, the present names of its fields by their old ones.
RENAMED_FIELDS: dict[str, dict[str, str]] = {
    "levels column": {
        "levels": "categories",
        "shares": "frequencies",
        "single_share": "singleton_fraction",
    },
    "rank column": {"levels": "categories"},
    "yearly days": {"shares": "frequencies"},
    "error term": {"clue": "covariate"},
    "squared_error loss": {"bends": "curve"},
    "poisson loss": {"bends": "curve"},
    "gamma loss": {"bends": "curve"},
    "tweedie loss": {"bends": "curve"},
    "table": {"feeds": "references"},
    "notes": {"is_settled": "started_with_fit"},
    "model": {"later_network": "forecast_network", "reaches": "extrapolation_margins"},
}


def build(record: str, /, **fields: Any) -> Any:
    """Return the present form of the record that had this name and these fields."""
    names = RENAMED_FIELDS.get(record, {})
    fields = {names.get(name, name): value for name, value in fields.items()}
    if record in MIGRATIONS:
        return MIGRATIONS[record](fields)
    return serialization.build(record, **fields)


def build_record(tag: str, content: list[Any]) -> Any:
    """Return what `build` does for a node of a stored tree."""
    return build(tag, **dict(content))


def _drift_reference(old: Fields) -> Any:
    """Counts of odd rows were stored, or infinity if they were the majority. Take the most."""
    counts = {name: old[name] for name in ("missing", "unseen")}
    shares = {name: {0: 0.0, math.inf: 1.0}.get(count, 0.5) for name, count in counts.items()}
    return serialization.build("drift reference", **old | shares | {"n_rows": 100})


def _model(old: Fields) -> Any:
    """The importances were among the notes, which arrive here as plain fields."""
    notes = dict(old.pop("notes"))
    importances = notes.pop("importances", None)
    report = serialization.build("fit report", **notes)
    return serialization.build("model", **old, report=report, importances=importances)


MIGRATIONS["usual feed"] = _drift_reference
MIGRATIONS["notes"] = dict
MIGRATIONS["model"] = _model


def _number_column(old: Fields) -> Any:
    lacks_units = old.get("style") and old.get("units") is None
    record = "number column without units" if lacks_units else "number column"
    return serialization.build(record, **old)


def _categorical_column(old: Fields) -> Any:
    if old.get("exact") is None:
        return serialization.build("exact levels column", **old | {"exact": []})
    return serialization.build("levels column", **old)


def _text_column(old: Fields) -> Any:
    is_letters = old.pop("splitter", "letters") == "letters"
    return serialization.build("letters text column" if is_letters else "text column", **old)


MIGRATIONS["number column"] = _number_column
MIGRATIONS["levels column"] = _categorical_column
MIGRATIONS["text column"] = _text_column
