"""Categorical columns, and the ranks of ordered ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import (
    MIN_ROWS_PER_GROUP,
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
    exact_categories,
)
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import PLAIN_CATEGORIES, OneRow
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored

# A column gets embeddings if it has at most this many categories, or this many rows for each.
MAX_EMBEDDED = 60
ROWS_PER_EMBEDDING = 1000
# Every step updates every embedding, so only this many of the most frequent categories have one.
MAX_EMBEDDINGS = 10_000
# A category seen once is expected to recur 2 * n2 / n1 times in as many rows again, where nk
# categories were seen k times (Good-Turing). Up to this n1 / n2, it recurs within twice the rows.
MAX_SINGLES_PER_DOUBLE = 4
# Below this many rows, looking up each value is faster than finding the distinct ones first.
_FEW_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class CategoricalColumn(Column):
    """A column read as indices: 1 for the most frequent category, and 0 for an unknown one.

    Missing is a category like any other. Only the first `len(frequencies)` categories have a code
    of their own in the network. The rest share code 0, and differ by count and target encoding.
    """

    kind = "levels"
    onnx_form = "text"

    categories: list[str] = field(default_factory=list)
    frequencies: list[float] = field(default_factory=list)
    exact: list[str] = field(default_factory=list)  # Those that match no other case or spelling.
    singleton_fraction: float = 0.0  # Of rows whose category occurred once: the expected unseen.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        """Any column can be read as categories."""
        return [cls(**profile.where)]

    def extract(self, column: pd.Series) -> pd.Categorical:
        positions, values = distinct_values(column)
        codes, keys = pd.factorize(np.array([category_key(v) for v in values], object), sort=True)
        return pd.Categorical.from_codes(codes[positions], pd.Index(keys, dtype=object))

    def duplicate_key(self, extracted: pd.Categorical) -> np.ndarray:
        """The model cannot tell categories that occur once apart, so they count as equal."""
        codes = extracted.codes
        return np.where(np.bincount(codes)[codes] == 1, -1, codes)

    def learn(self, extracted: pd.Categorical, options: EncodingOptions) -> tuple[Self, Any]:
        categories = extracted.categories
        n_rows = len(options.distinct)
        counts = np.bincount(extracted.codes[options.distinct], minlength=len(categories))
        n_seen = np.count_nonzero(counts)
        n_repeated = np.count_nonzero(counts > 1)
        if n_seen == 1:
            return self, None
        # Storing a category that occurs once would reveal its row, and is of no use unless it is
        # likely to recur. So such categories are kept only in a short list, and never for names.
        keeps_singles = n_seen <= MAX_EMBEDDED and _singles_recur(counts)
        kept = np.argsort(-counts, kind="stable")[: n_seen if keeps_singles else n_repeated]
        limit = max(MAX_EMBEDDED, n_rows / ROWS_PER_EMBEDDING)
        coded = counts[kept[: MAX_EMBEDDINGS if options.embeds_all or n_repeated <= limit else 0]]
        indices = np.zeros(len(categories), np.int32)
        indices[kept] = np.arange(1, len(kept) + 1)
        known = categories[kept].tolist()
        learnt = replace(
            self,
            categories=known,
            frequencies=(coded / coded.sum()).tolist(),
            exact=exact_categories(known, categories[indices == 0]),
            singleton_fraction=float((n_seen - n_repeated) / n_rows),
        )
        return learnt, indices[extracted.codes]

    @property
    def is_used(self) -> bool:
        return bool(self.categories)

    def read(self, column: pd.Series) -> np.ndarray:
        return look_up(column, self._index)

    def read_one(self, row: OneRow) -> np.ndarray:
        if type(value := row.values[self.position]) in PLAIN_CATEGORIES:
            return np.array([self._index.find(value)], np.int32)
        return super().read_one(row)

    def blocks(self) -> list[Block]:
        block = CodeBlock(f"{len(self.frequencies)} categories", (self.position,), self.frequencies)
        return [block] if self.frequencies else []

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        if not self.frequencies:
            return []
        are_all_coded = len(self.frequencies) == len(self.categories)
        return [values if are_all_coded else values * (values <= len(self.frequencies))]

    def groupings(self, index: int, values: np.ndarray, search: Search) -> list[Grouping]:
        grouping = Grouping(index, len(self.categories) + 1)
        has_few_rows = len(search.distinct) < MIN_ROWS_PER_GROUP * grouping.size
        # An ordered category's rank says more than a target encoding from a few rows.
        if self.frequencies and has_few_rows and self.position in search.ranked:
            return []
        return [grouping]

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        if not self.frequencies or len(column) < FEW:
            return self, None
        is_mostly_unseen = np.mean(self.read(column) == 0) > 0.5 + self.singleton_fraction
        return self, "had other categories" if is_mostly_unseen else None

    def missing_or_unknown(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == self._index.find(None))

    def known_categories(self) -> list[str]:
        return self.categories

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.matched(graph, self.categories, self.read)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        tables = self.encode(np.arange(len(self.categories) + 1))
        return [graph("Gather", table.astype(np.float32), values) for table in tables]

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, self.exact)


def _singles_recur(counts: np.ndarray) -> bool:
    """Return whether the categories that occur once are likely to recur, unlike names."""
    n_singles = np.count_nonzero(counts == 1)
    n_doubles = np.count_nonzero(counts == 2)
    return bool(n_singles <= MAX_SINGLES_PER_DOUBLE * n_doubles and n_singles < counts.sum() / 2)


def look_up(column: pd.Series, index: CategoryIndex) -> np.ndarray:
    """Return the number that `index` has for each row."""
    if len(column) < _FEW_ROWS and column.dtype != object:
        return np.array([index.find(value) for value in column.tolist()], np.int32)
    positions, values = distinct_values(column)
    return np.array([index.find(value) for value in values], np.int32)[positions]


@stored("rank column")
@dataclass(frozen=True, kw_only=True)
class RankColumn(Column):
    """Each value's rank in the order that the dtype had in `fit`, and NaN for any other.

    It accompanies a `CategoricalColumn`, which tells a missing value from a middle rank.
    """

    kind = "rank"
    onnx_form = "text"
    is_ordered = True

    categories: list[str]  # The lowest first, including those that no training row had.
    scale: Scale | None = None

    @classmethod
    def beside(cls, encoders: Sequence[Column], column: pd.Series) -> list[Column]:
        """Return the rank encoder to add to a column's `encoders`, if its dtype has an order."""
        dtype = column.dtype
        if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered:
            return []
        if column.count() > FEW and column.dropna().is_unique:  # Identifiers or free text.
            return []
        categories = [category_key(value) for value in dtype.categories.tolist()]
        return [
            cls(position=encoder.position, name=encoder.name, categories=categories)
            for encoder in encoders
            if isinstance(encoder, CategoricalColumn)
        ]

    def duplicate_key(self, extracted: np.ndarray) -> None:
        """The `CategoricalColumn` of the same column supplies the key."""

    def learn(self, extracted: np.ndarray, options: EncodingOptions) -> tuple[Self, Any]:
        codes = np.nan_to_num(extracted + 1).astype(int)  # From 1 on, with 0 for missing.
        counts = np.bincount(codes[options.distinct], minlength=len(self.categories) + 1)[1:]
        # A long list collected from the data would reveal single rows, so only its repeated
        # categories are stored. Many unused categories show that a list was defined beforehand.
        is_predefined = len(counts) <= MAX_EMBEDDED or np.sum(counts == 0) >= np.sum(counts == 1)
        kept = np.flatnonzero(is_predefined | (counts > 1))
        ranks = np.full(len(counts) + 1, np.nan)
        ranks[kept + 1] = np.arange(len(kept))
        values = ranks[codes]
        scale = Scale.learn(values, options.weights, options.encoding, options.n_bins)
        return replace(self, categories=[self.categories[i] for i in kept], scale=scale), values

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
        return source.matched(graph, self.categories, self.read)

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, [])

    @cached_property
    def _ranks(self) -> np.ndarray:
        ranks = (np.nan if key == MISSING else rank for rank, key in enumerate(self.categories))
        return np.array([np.nan, *ranks])
