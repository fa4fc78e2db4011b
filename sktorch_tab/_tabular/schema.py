"""Schema inference: from a raw training table to its fitted `TableEncoder`.

It has two stages. The first recognises the columns and finds duplicate rows and entities, which
the validation folds must keep together. The second, `learn`, needs those folds for cross-fitting.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sktorch_tab._tabular.columns.categories import CategoricalColumn, RankColumn
from sktorch_tab._tabular.columns.column import Column, EncodingOptions, column_at, recognise
from sktorch_tab._tabular.columns.profile import Profile
from sktorch_tab._tabular.columns.quantity import Quantity
from sktorch_tab._tabular.columns.sparse import SparseColumns
from sktorch_tab._tabular.columns.times import TimeColumn
from sktorch_tab._tabular.encoder import TableEncoder, constant_value
from sktorch_tab._tabular.target_encoding.groupings import (
    CrossFitting,
    Entities,
    Grouping,
    Search,
    find_entities,
)
from sktorch_tab._tabular.target_encoding.search import MIN_CATEGORIES, best_combinations
from sktorch_tab._tabular.target_encoding.statistics import Statistics
from sktorch_tab._utils.duplicates import find_attributes, find_duplicates, originals
from sktorch_tab._utils.rows import Inputs
from sktorch_tab._utils.weights import SampleWeights

# The piecewise-linear encoding of a number has a bin for every `ROWS_PER_BIN` rows, within these
# limits. Tiny tables get fewer than `MIN_BINS`, so that each bin has `MIN_ROWS_PER_BIN`.
MIN_BINS = 8
MAX_BINS = 32
ROWS_PER_BIN = 50
MIN_ROWS_PER_BIN = 12
# Wide tables get fewer bins a column, so that all columns together have at most this many.
MAX_TOTAL_BINS = 2048
# The searches for entities and for groupings to target-encode use at most this many rows.
MAX_SEARCHED = 250_000


class Schema:
    """A table's unfitted column encoders, their training values, and its duplicate rows.

    `declared` replaces `recognise` at some positions, and `constrained` has those that
    `monotonic_cst` names.
    """

    def __init__(
        self,
        table: Any,
        declared: Mapping[int, Callable[[Profile], Sequence[Column]]],
        targets: np.ndarray,
        constrained: Collection[int] = (),
    ) -> None:
        self.table = table
        self.constrained = constrained
        self.column_encoders: list[Column] = []
        positions: Sequence[int] = range(table.shape[1])
        if sparse.issparse(table):
            sparse_columns, dense = SparseColumns.of(table, constrained)
            positions = sorted({*dense.tolist(), *declared, *constrained})
            self.column_encoders.append(sparse_columns)
        for position in positions:
            column = column_at(table, position)
            profile = Profile(position, column, position in constrained)
            encoders = declared.get(position, recognise)(profile)
            encoders = [*encoders, *RankColumn.beside(encoders, column)]
            self.column_encoders += _ordered(encoders) if position in constrained else encoders
        self.values = [encoder.extract(encoder.take(table)) for encoder in self.column_encoders]
        keys = (e.duplicate_key(v) for e, v in zip(self.column_encoders, self.values, strict=True))
        self.duplicates = find_duplicates([key for key in keys if key is not None], targets)
        self.distinct = np.arange(len(targets))[originals(self.duplicates)]
        self.searched = self.distinct[:: 1 + len(self.distinct) // MAX_SEARCHED]
        self.entities: Entities | None = None
        self.read: dict[int, Any] = {}  # After `learn`, what `TableEncoder.read` gives for `table`.

    def values_of(self, kind: type) -> dict[int, Any]:
        """Return the values of the encoders of one class, by encoder index."""
        return {
            i: self.values[i] for i, r in enumerate(self.column_encoders) if isinstance(r, kind)
        }

    def find_entities(self, target: np.ndarray) -> None:
        """Look for rows that are about the same customer, patient or the like.

        Such rows share the values of several numeric columns. A number that is determined by a
        categorical column is left out, since the model is meant to learn about those categories.
        """
        numbers = self.values_of(Quantity)
        codes = {index: found.codes for index, found in self.values_of(CategoricalColumn).items()}
        columns = {index: values[self.searched] for index, values in (codes | numbers).items()}
        attributes = find_attributes(columns, target[self.searched]) if codes else set()
        constant_columns = {
            index: values for index, values in numbers.items() if index not in attributes
        }
        found = find_entities(constant_columns, self.searched, target)
        # Rows with the same timestamp also share numbers, such as the weather, but are no entity.
        if found and not self.values_of(TimeColumn).keys() & found.constant_columns:
            self.entities = found

    def n_bins(self, weights: np.ndarray | None) -> int:
        """Return the number of bins for each number's piecewise-linear encoding."""
        n_rows = SampleWeights.of(self.table.shape[0], weights, self.duplicates).n_rows
        pairs = zip(self.column_encoders, self.values, strict=True)
        n_columns = len({encoder.position for encoder, values in pairs if values is not None})
        usual = min(MAX_BINS, max(MIN_BINS, len(self.distinct) // ROWS_PER_BIN))
        return min(usual, int(n_rows // MIN_ROWS_PER_BIN), MAX_TOTAL_BINS // max(n_columns, 1))

    def learn(
        self, options: EncodingOptions, cross_fitting: CrossFitting | None, dtype: str
    ) -> tuple[TableEncoder, Inputs]:
        """Return the fitted encoder, and the training inputs with cross-fitted target encodings."""
        encoders = []
        self.read = read = {}
        for index, unfitted in enumerate(self.column_encoders):
            fitted, values = unfitted.learn(self.values[index], options)
            encoders.append(fitted.monotonic() if fitted.position in self.constrained else fitted)
            if encoders[index].is_used:
                read[index] = values
        statistics = []
        numbers = []
        for groupings in self._groupings(encoders, cross_fitting, options):
            found, values = Statistics.learn(groupings, read, cross_fitting, options)
            if values:
                statistics.append(found)
                numbers += values
        unused = {e.position for e in encoders} - {encoders[i].position for i in read} - {-1}
        constants = {
            position: value
            for position in sorted(unused)
            if (value := constant_value(column_at(self.table, position))) is not None
        }
        encoder = TableEncoder(encoders, statistics, constants, options.encoding == "ramps", dtype)
        encoder = encoder.with_drift_reference(self.table, read)
        return encoder, encoder.assemble(read, numbers, self.table.shape[0], order="C")

    def _groupings(
        self, encoders: list[Column], cross_fitting: CrossFitting | None, options: EncodingOptions
    ) -> list[list[Grouping]]:
        """Return the groupings of rows, single or combined, to get count and target encodings."""
        sample = cross_fitting[self.searched] if cross_fitting else None
        ranked = {encoder.position for encoder in encoders if isinstance(encoder, RankColumn)}
        has_bins = options.encoding == "ramps"
        search = Search(self.distinct, self.searched, sample, self.entities, has_bins, ranked)
        free = [i for i in self.read if encoders[i].position not in self.constrained]
        groupings = [g for i in free for g in encoders[i].groupings(i, self.read[i], search)]
        groupings.sort(key=lambda grouping: grouping.edges is not None)  # Categories come first.
        singles = [[grouping] for grouping in groupings if grouping.size > MIN_CATEGORIES]
        if not sample:
            return singles
        values = {g.column_index: self.read[g.column_index][self.searched] for g in groupings}
        return singles + best_combinations(groupings, values, sample)


def _ordered(encoders: Sequence[Column]) -> list[Column]:
    """Return those encoders of a column to which `monotonic_cst` can apply, or raise if none."""
    if ordered := [encoder for encoder in encoders if encoder.is_ordered]:
        return ordered
    raise ValueError(
        f"monotonic_cst names column {encoders[0].name!r}, which was read as {encoders[0].kind}. "
        "It takes numbers, times, durations and ordered categories."
    )
