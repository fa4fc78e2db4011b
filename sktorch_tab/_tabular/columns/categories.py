"""Columns of levels.

The rank of each level of an ordered categorical.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import (
    Block,
    CodeBlock,
    Column,
    EncodingOptions,
    NumberBlock,
)
from sktorch_tab._tabular.columns.profile import FEW, Profile
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._utils.categories import (
    MISSING,
    CategoryIndex,
    category_key,
    distinct_values,
    exact_levels,
)
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import PLAIN_LEVELS, OneRow
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored

# A column with more levels than this gets no vectors, unless its rows can support them.
MAX_EMBEDDED = 60
ROWS_PER_VECTOR = 1000
# Every step updates every vector, so only this many of the most frequent levels ever have one.
MAX_VECTORS = 10_000
# Categories of one row are one-offs, such as names, if they are more than this many for each of
# two rows. Otherwise each is expected to come again in twice the rows (Good and Turing).
SINGLES_PER_DOUBLE = 4
# A column with a rank and fewer rows than this for each level gets no count and no target mean.
MIN_ROWS_A_RANK = 8
# Where more of a later chunk than this is unseen levels, beyond the usual, a warning says so.
MAX_UNLEARNT = 0.5
# Below this many rows, looking up each value beats finding the distinct ones first.
_FEW_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class CategoricalColumn(Column):
    """A column read as indices: 1 for the most frequent level, and 0 for an unknown one.

    Missing is a level like any other. Only the first `len(shares)` levels have a code of their
    own in the network. The rest share code 0 with the unknown ones.
    """

    kind = "levels"
    onnx_form = "text"

    levels: list[str] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    exact: list[str] | None = None  # The levels that take no other forms. None stands for all.
    single_share: float = 0.0  # Of the rows, whose level occurred once. So many will be unseen.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        """Anything can be read as levels."""
        return [cls(**profile.where)]

    def survey(self, column: pd.Series) -> pd.Categorical:
        positions, values = distinct_values(column)
        keys, levels = pd.factorize(np.array([category_key(v) for v in values], object), sort=True)
        return pd.Categorical.from_codes(keys[positions], pd.Index(levels, dtype=object))

    def identity(self, surveyed: pd.Categorical) -> np.ndarray:
        """Levels that occur once all look alike to the model."""
        codes = surveyed.codes
        return np.where(np.bincount(codes)[codes] == 1, -1, codes)

    def learn(self, surveyed: pd.Categorical, options: EncodingOptions) -> tuple[Self, Any]:
        found, levels, n_rows = surveyed.codes, surveyed.categories, len(options.distinct)
        counts = np.bincount(found[options.distinct], minlength=len(levels))
        order = np.argsort(-counts, kind="stable")
        n_seen, n_repeated = np.count_nonzero(counts), np.count_nonzero(counts > 1)
        if n_seen == 1:
            return self, None
        # A category of one row is that row, so only a short list that is not one of names has any.
        keeps_singles = n_seen <= MAX_EMBEDDED and _singles_recur(counts)
        kept = order[: n_seen if keeps_singles else n_repeated]
        has_vectors = options.embeds_all or n_repeated <= max(
            MAX_EMBEDDED, n_rows / ROWS_PER_VECTOR
        )
        coded = counts[kept[: MAX_VECTORS if has_vectors else 0]]
        indices = np.zeros(len(levels), np.int32)
        indices[kept] = np.arange(1, len(kept) + 1)
        known, shares = levels[kept].tolist(), (coded / coded.sum()).tolist()
        exact = exact_levels(known, levels[indices == 0])
        singles = float((n_seen - n_repeated) / n_rows)
        learnt = replace(self, levels=known, shares=shares, exact=exact, single_share=singles)
        return learnt, indices[found]

    @property
    def is_used(self) -> bool:
        return bool(self.levels)

    def read(self, column: pd.Series) -> np.ndarray:
        return look_up(column, self._index)

    def read_one(self, row: OneRow) -> np.ndarray:
        if type(value := row.values[self.position]) in PLAIN_LEVELS:
            return np.array([self._index.find(value)], np.int32)
        return super().read_one(row)

    def read_quietly(self, column: pd.Series) -> np.ndarray:
        return self.read(column)

    def blocks(self) -> list[Block]:
        block = CodeBlock(f"{len(self.shares)} levels", (self.position,), self.shares)
        return [block] if self.shares else []

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        if not self.shares:
            return []
        are_all_coded = len(self.shares) == len(self.levels)
        return [values if are_all_coded else values * (values <= len(self.shares))]

    def keys(self, reading: int, values: np.ndarray, search: Search) -> list[Grouping]:
        key = Grouping(reading, len(self.levels) + 1)
        is_thin = len(search.distinct) < MIN_ROWS_A_RANK * key.size
        # A rank says more than the mean of a few rows.
        return [] if self.shares and is_thin and self.position in search.ranked else [key]

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        limit = MAX_UNLEARNT + self.single_share
        is_lost = self.shares and len(column) >= FEW and np.mean(self.read(column) == 0) > limit
        return self, "had other levels" if is_lost else None

    def lost(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == self._index.find(None))

    def known_levels(self) -> list[str]:
        return self.levels

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.matched(graph, self.levels, self.read)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        tables = self.encode(np.arange(len(self.levels) + 1))
        return [graph("Gather", table.astype(np.float32), values) for table in tables]

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.levels, self.exact)


def _singles_recur(counts: np.ndarray) -> bool:
    """Return whether the categories of one row are rare ones that will come again, or one-offs."""
    n_singles = np.count_nonzero(counts == 1)
    n_doubles = np.count_nonzero(counts == 2)
    return bool(n_singles <= SINGLES_PER_DOUBLE * n_doubles and n_singles < counts.sum() / 2)


def look_up(column: pd.Series, index: CategoryIndex) -> np.ndarray:
    """Return the number that `index` has for each row."""
    if len(column) < _FEW_ROWS and column.dtype != object:
        return np.array([index.find(value) for value in column.tolist()], np.int32)
    positions, values = distinct_values(column)
    return np.array([index.find(value) for value in values], np.int32)[positions]


@stored("rank column")
@dataclass(frozen=True, kw_only=True)
class RankColumn(Column):
    """Each value's place in the order that the dtype had in `fit`, and NaN for any other.

    It goes beside a reading as levels, which tells a gap from a middling rank.
    """

    kind = "rank"
    onnx_form = "text"
    has_order = is_rank = True

    levels: list[str]  # The lowest first, with those that no training row had.
    scale: Scale | None = None

    @classmethod
    def beside(cls, readings: Sequence[Column], column: pd.Series) -> list[Column]:
        """Return the rank of a column that is read as levels, if they have an order."""
        dtype = column.dtype
        if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered:
            return []
        if column.count() > FEW and column.dropna().is_unique:  # Identifiers, or the rows' texts.
            return []
        levels = [category_key(value) for value in dtype.categories.tolist()]
        return [
            cls(position=reading.position, name=reading.name, levels=levels)
            for reading in readings
            if isinstance(reading, CategoricalColumn)
        ]

    def identity(self, surveyed: np.ndarray) -> None:
        """The levels tell the rows apart already."""

    def learn(self, surveyed: np.ndarray, options: EncodingOptions) -> tuple[Self, Any]:
        places = np.nan_to_num(surveyed + 1).astype(int)  # From 1 on, with 0 for missing.
        counts = np.bincount(places[options.distinct], minlength=len(self.levels) + 1)[1:]
        # A long list that was collected from the rows would name each of them, so it keeps only the
        # categories of several rows. A scale, written apart from them, shows in its unused steps.
        is_scale = len(counts) <= MAX_EMBEDDED or np.sum(counts == 0) >= np.sum(counts == 1)
        kept = np.flatnonzero(is_scale | (counts > 1))
        ranks = np.full(len(counts) + 1, np.nan)
        ranks[kept + 1] = np.arange(len(kept))
        values = ranks[places]
        scale = Scale.learn(values, options.weights, options.encoding, options.n_bins)
        return replace(self, levels=[self.levels[rank] for rank in kept], scale=scale), values

    def read(self, column: pd.Series) -> np.ndarray:
        return self._ranks[look_up(column, self._index)]

    def blocks(self) -> list[Block]:
        if not self.scale:
            return []
        return [NumberBlock("rank", (self.position,), self.scale.knots, self.scale)]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return [values]

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        return replace(self, scale=self.scale and self.scale.widened(self.read(column))), None

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.matched(graph, self.levels, self.read)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        return [values]

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.levels, [])

    @cached_property
    def _ranks(self) -> np.ndarray:
        ranks = (np.nan if level == MISSING else rank for rank, level in enumerate(self.levels))
        return np.array([np.nan, *ranks])
