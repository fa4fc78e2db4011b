"""From a raw table to its encoder. What does not need the folds comes first, since it sets them."""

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
from sktorch_tab._tabular.encoder import TableEncoder, only_level
from sktorch_tab._tabular.target_encoding.groupings import (
    CrossFitting,
    Entities,
    Grouping,
    Search,
    find_entities,
)
from sktorch_tab._tabular.target_encoding.search import MIN_LEVELS, key_combinations
from sktorch_tab._tabular.target_encoding.statistics import Statistics
from sktorch_tab._utils.duplicates import find_attributes, find_duplicates, originals
from sktorch_tab._utils.rows import Inputs
from sktorch_tab._utils.weights import SampleWeights

MIN_BINS, MAX_BINS = 8, 32
ROWS_PER_BIN, FEWEST_ROWS_PER_BIN = 50, 12
# Wide tables get fewer ramps a column, so that all together stay under this.
MAX_RAMPS = 2048
# The searches for entities and for keys look at no more rows than this.
MAX_SEARCHED = 250_000


class Schema:
    """A table's readings with their values, and the rows that are copies of each other."""

    def __init__(
        self,
        table: Any,
        declared: Mapping[int, Callable[[Profile], Sequence[Column]]],
        targets: np.ndarray,
        constrained: Collection[int] = (),
    ) -> None:
        self.constrained = constrained
        self.table, self.readings = table, list[Column]()
        positions: Sequence[int] = range(table.shape[1])
        if sparse.issparse(table):
            thin, dense = SparseColumns.of(table, constrained)
            positions = sorted({*dense.tolist(), *declared, *constrained})
            self.readings.append(thin)
        for position in positions:
            column = column_at(table, position)
            readings = declared.get(position, recognise)(
                Profile(position, column, position in constrained)
            )
            readings = [*readings, *RankColumn.beside(readings, column)]
            if position in constrained:
                kind, readings = readings[0].kind, [r for r in readings if r.has_order]
                if not readings:
                    raise ValueError(
                        f"monotonic_cst names column {column.name!r}, which was read as {kind}. "
                        "It takes numbers, times, durations and ordered categories."
                    )
            self.readings += readings
        self.values = [reading.survey(reading.take(table)) for reading in self.readings]
        identities = (r.identity(v) for r, v in zip(self.readings, self.values, strict=True))
        self.duplicates = find_duplicates(
            [values for values in identities if values is not None], targets
        )
        self.distinct = np.arange(len(targets))[originals(self.duplicates)]
        self.searched = self.distinct[:: 1 + len(self.distinct) // MAX_SEARCHED]
        self.entities: Entities | None = None
        self.read: dict[int, Any] = {}  # What the finished readings make of the rows.

    def values_of(self, kind: type) -> dict[int, Any]:
        """Return the values of the readings of one kind, by their places among the readings."""
        return {i: self.values[i] for i, r in enumerate(self.readings) if isinstance(r, kind)}

    def find_entities(self, target: np.ndarray) -> None:
        """Look for rows that are about the same customer, patient or the like.

        What a categorical column names is no guess: its categories are there to be learnt.
        """
        numbers = self.values_of(Quantity)
        codes = {place: found.codes for place, found in self.values_of(CategoricalColumn).items()}
        columns = {place: values[self.searched] for place, values in (codes | numbers).items()}
        attributes = find_attributes(columns, target[self.searched]) if codes else set()
        traits = {place: values for place, values in numbers.items() if place not in attributes}
        found = find_entities(traits, self.searched, target)
        # The rows of one moment share its weather and its prices, but are about no entity.
        if found and not self.values_of(TimeColumn).keys() & found.traits:
            self.entities = found

    def n_bins(self, weights: np.ndarray | None) -> int:
        """Return how many ramps each number can have."""
        n_rows = SampleWeights.of(self.table.shape[0], weights, self.duplicates).n_rows
        n_columns = len(
            {r.position for r, v in zip(self.readings, self.values, strict=True) if v is not None}
        )
        usual = min(MAX_BINS, max(MIN_BINS, len(self.distinct) // ROWS_PER_BIN))
        return min(usual, int(n_rows // FEWEST_ROWS_PER_BIN), MAX_RAMPS // max(n_columns, 1))

    def learn(
        self, options: EncodingOptions, cross_fitting: CrossFitting | None, dtype: str
    ) -> tuple[TableEncoder, Inputs]:
        """Return the encoder, and the inputs to train on."""
        learnt = [r.learn(v, options) for r, v in zip(self.readings, self.values, strict=True)]
        learnt = [(r.in_order() if r.position in self.constrained else r, v) for r, v in learnt]
        readings = [reading for reading, _ in learnt]
        read = {i: values for i, (reading, values) in enumerate(learnt) if reading.is_used}
        statistics, numbers = [], []
        for keys in self._keys(readings, read, cross_fitting, options):
            found, values = Statistics.learn(keys, read, cross_fitting, options)
            statistics += [found] if values else []
            numbers += values
        unused = {r.position for r in readings if r.position >= 0} - {
            readings[i].position for i in read
        }
        levels = {
            position: only_level(column_at(self.table, position)) for position in sorted(unused)
        }
        constants = {position: level for position, level in levels.items() if level is not None}
        has_ramps = options.encoding == "ramps"
        encoder = TableEncoder(readings, statistics, constants, has_ramps, dtype)
        encoder = encoder.watching(self.table, read)
        self.read = read
        return encoder, encoder.assemble(read, numbers, self.table.shape[0], order="C")

    def _keys(
        self,
        readings: list[Column],
        read: dict[int, Any],
        cross_fitting: CrossFitting | None,
        options: EncodingOptions,
    ) -> list[list[Grouping]]:
        """Return the keys, alone or combined, whose groups get counts and target means."""
        some = cross_fitting[self.searched] if cross_fitting else None
        has_ramps, ranked = options.encoding == "ramps", {r.position for r in readings if r.is_rank}
        search = Search(self.distinct, self.searched, some, self.entities, has_ramps, ranked)
        free = [i for i in read if readings[i].position not in self.constrained]
        keys = [key for i in free for key in readings[i].keys(i, read[i], search)]
        keys.sort(key=lambda key: key.edges is not None)
        singles = [[key] for key in keys if key.size > MIN_LEVELS]
        if not some:
            return singles
        values = {key.reading: read[key.reading][self.searched] for key in keys}
        return singles + key_combinations(keys, values, some)
