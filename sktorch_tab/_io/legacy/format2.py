"""Format 2, read as the records of the present format. Format 1 passes through here too.

The classes are records that no fit makes any more, and that serve only the models in older files.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.numbers import NumberColumn
from sktorch_tab._tabular.columns.quantity import View
from sktorch_tab._tabular.columns.text import TextColumn
from sktorch_tab._tabular.parsing.numbers import tidy
from sktorch_tab._utils import serialization
from sktorch_tab._utils.categories import CategoryIndex, distinct_values, undecoded_key
from sktorch_tab._utils.frames import read_numbers
from sktorch_tab._utils.serialization import stored


@stored("cycle")
@dataclass(frozen=True)
class Cycle(View):
    """The seconds into a period of fixed length, in UTC. Format 1 had no calendar features."""

    name: str
    period: float

    @property
    def label(self) -> str:
        return f"{self.name} cycle"

    def apply(self, values: Any) -> Any:
        return values - np.floor(values / self.period) * self.period


@stored("number column without units")
@dataclass(frozen=True, kw_only=True)
class NumberColumnWithoutUnits(NumberColumn):
    """Numbers in text with at most a currency or percent sign. It must never parse more."""

    def parse_objects(self, values: list[Any]) -> np.ndarray:
        mark = self.style
        separators = ", '" if mark == "." else ". '"
        grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}"
        digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        pattern = re.compile(rf"[-+]?(?:{digits}|(?i:infinity|inf))")
        to_plain = str.maketrans(mark, ".", separators)

        def parse(text: str) -> float:
            bare = re.sub(r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$", r"\1", tidy(text).replace("\u2212", "-"))
            return float(bare.translate(to_plain)) if pattern.fullmatch(bare) else np.nan

        numbers = [parse(value) if isinstance(value, str) else value for value in values]
        return read_numbers(pd.Series(numbers, name=self.name, dtype=object))


@stored("exact levels column")
@dataclass(frozen=True, kw_only=True)
class ExactCategoricalColumn(CategoricalColumn):
    """Categories that match no other case or spelling of themselves."""

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, None)


@stored("letters text column")
@dataclass(frozen=True, kw_only=True)
class LettersTextColumn(TextColumn):
    """Text whose words are runs of letters, or single Chinese and Japanese characters."""

    def extract(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        positions, values = distinct_values(column)
        return positions % len(values), [undecoded_key(value) for value in values]

    def patterns(self) -> list[re.Pattern[str]]:
        signs = "\u3040-\u30ff\u4e00-\u9fff"
        return [re.compile(rf"[{signs}]|[^\W{signs}]+")]


Fields = dict[str, Any]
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
    "table": {
        "feeds": "references",
        "readings": "column_encoders",
        "has_ramps": "is_piecewise_linear",
    },
    "key": {"reading": "column_index"},
    "forecast": {"reading": "column_index"},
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


def _network(old: Fields) -> Any:
    """A mixture had other names for its sub-models and their weights."""
    arguments = dict(old["arguments"])
    if "recipes" in arguments:
        arguments["sub_models"] = arguments.pop("recipes")
    weights = {
        "mixing_weights" if name == "shares" else re.sub(r"^paths\.", "networks.", name): values
        for name, values in old["weights"].items()
    }
    return serialization.build("network", **old | {"arguments": arguments, "weights": weights})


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


# For each record that has changed since, what makes its present form of its old fields.
MIGRATIONS: dict[str, Callable[[Fields], Any]] = {
    "network": _network,
    "usual feed": _drift_reference,
    "notes": dict,
    "model": _model,
    "number column": _number_column,
    "levels column": _categorical_column,
    "text column": _text_column,
}
