"""A raw table as the arrays that `EmbeddingMLP` takes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from sktorch_tab._inputs.groupings import MIN_LEVELS, fine_keys, key_pairs, span_keys
from sktorch_tab._inputs.groups import Groups, Key
from sktorch_tab._inputs.kinds import Kind, detect_kind
from sktorch_tab._inputs.levels import LevelColumn
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.quantities import QuantityColumn
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.tokens import TextColumn, ThinColumns, column_at

MIN_BINS, MAX_BINS = 8, 32
ROWS_PER_BIN = 50
# Wide tables get fewer ramps a column, so that all together stay under this.
MAX_RAMPS = 2048


@dataclass
class TableEncoder:
    """What was learnt about each column. A column that never varied is in none of the lists."""

    encoding: str
    dtype: str
    quantities: list[QuantityColumn] = field(default_factory=list)
    levels: list[LevelColumn] = field(default_factory=list)
    bags: list[TextColumn | ThinColumns] = field(default_factory=list)
    groups: list[Groups] = field(default_factory=list)
    kinds: dict[int, Kind] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        table: Any,
        weights: np.ndarray | None,
        supervision: Supervision | None,
        *,
        declared: dict[int, Kind],
        encoding: str,
        embed_all: bool,
        dtype: str,
    ) -> tuple[Self, Inputs]:
        """Return the encoder of a frame or sparse matrix, and the inputs to train on."""
        self = cls(encoding, dtype)
        read = self._learn_columns(table, declared, embed_all)
        n_bins = min(MAX_BINS, max(MIN_BINS, table.shape[0] // ROWS_PER_BIN))
        n_bins = min(n_bins, MAX_RAMPS // max(len(read), 1)) if encoding == "auto" else 0
        # Without folds, the rows to come are later ones: a time split, or a stream.
        numbers, forecasts = [], supervision is None
        for column in self.quantities:
            column.learn_scales(read[column.position], weights, encoding, n_bins, forecasts)
            numbers += [values.astype(dtype) for values in column.encode(read[column.position])]
        self.quantities = [column for column in self.quantities if column.scales]
        for keys in self._groupings(read, supervision):
            groups, values = Groups.learn(keys, read, supervision, n_bins)
            if values:
                self.groups.append(groups)
                numbers += values
        return self, self._assemble(table, read, numbers, order="C")

    def encode(self, table: Any) -> Inputs:
        """Return the inputs for new rows."""
        read = {c.position: c.read(column_at(table, c.position)) for c in self.levels}
        for quantity in self.quantities:
            column = column_at(table, quantity.position)
            read[quantity.position] = quantity.read(column)
            quantity.warn_unread(column, read[quantity.position])
        # Made one column at a time, so that only the result is ever held whole.
        numbers = chain(
            (values for c in self.quantities for values in c.encode(read[c.position])),
            (values for groups in self.groups for values in groups.encode(read)),
        )
        return self._assemble(table, read, numbers, order="F")

    @property
    def scales(self) -> list[Scale]:
        """The scale of each number that reaches the network."""
        own = [scale for column in self.quantities for scale in column.scales.values()]
        return own + [scale for groups in self.groups for scale in groups.scales]

    @property
    def coded(self) -> list[LevelColumn]:
        """The columns that reach the network as codes."""
        return [column for column in self.levels if column.shares]

    @property
    def sources(self) -> list[tuple[int, ...]]:
        """The positions of the columns behind each number, and then behind each code."""
        return [
            *((column.position,) for column in self.quantities for _ in column.scales),
            *(tuple(key.column for key in g.keys) for g in self.groups for _ in g.scales),
            *((column.position,) for column in self.coded),
        ]

    def layout(self) -> dict[str, Any]:
        """Return the arguments of `EmbeddingMLP` that describe its input."""
        return {
            "n_numbers": len(self.scales),
            "knots": [scale.knots for scale in self.scales] if self.encoding == "auto" else None,
            "cardinalities": [len(column.shares) + 1 for column in self.coded],
            "level_shares": [column.shares for column in self.coded],
            "n_tokens": sum(len(bag.owners) for bag in self.bags),
        }

    def _learn_columns(
        self, table: Any, declared: dict[int, Kind], embed_all: bool
    ) -> dict[int, np.ndarray]:
        """Sort the columns by kind, and return the values read from each."""
        positions: Any = range(table.shape[1])
        if sparse.issparse(table):
            thin, dense = ThinColumns.learn(table)
            positions = sorted({*dense.tolist(), *declared})
            self.bags.append(thin)
        read = {}
        for position in positions:
            column = column_at(table, position)
            self.kinds[position] = kind = declared.get(position) or detect_kind(column)
            if kind.name == "text":
                self.bags.append(TextColumn.learn(position, column))
            if kind.name in ("levels", "text"):
                levels, indices = LevelColumn.learn(position, column, embed_all)
                if indices.min() < indices.max():
                    self.levels.append(levels)
                    read[position] = indices
            elif kind.name != "identifier":
                self.quantities.append(QuantityColumn.learn(position, column, kind))
                read[position] = self.quantities[-1].read(column)
        self.bags = [bag for bag in self.bags if len(bag.owners)]
        return read

    def _groupings(
        self, read: dict[int, np.ndarray], supervision: Supervision | None
    ) -> list[list[Key]]:
        """Return the keys, alone or in pairs, whose groups get counts and target means."""
        keys = [Key(column.position, len(column.levels) + 1) for column in self.levels]
        if not supervision:
            return [[key] for key in keys if key.size > MIN_LEVELS]
        for column in self.quantities:
            if column.kind.name == "time":
                keys += span_keys(column.position, read[column.position])
            elif self.encoding == "auto":
                keys += fine_keys(column.position, read[column.position], supervision)
        return [[key] for key in keys if key.size > MIN_LEVELS] + key_pairs(keys, read, supervision)

    def _assemble(
        self, table: Any, read: dict[int, np.ndarray], numbers: Iterable[np.ndarray], order: Any
    ) -> Inputs:
        codes = [column.codes(read[column.position]) for column in self.coded]
        n_rows = table.shape[0]
        inputs: Inputs = {
            "X": _stack(numbers, (n_rows, len(self.scales)), self.dtype, order),
            "codes": _stack(codes, (n_rows, len(codes)), "int32", order),
        }
        if self.bags:
            matrix = sparse.hstack([bag.tokens(table) for bag in self.bags], format="csr")
            lengths = np.diff(matrix.indptr)
            inputs["tokens"] = Ragged.from_lengths(matrix.indices, lengths, 0)
            inputs["token_weights"] = Ragged.from_lengths(matrix.data, lengths, 0)
        return inputs


def _stack(
    columns: Iterable[np.ndarray], shape: tuple[int, int], dtype: str, order: Any
) -> np.ndarray:
    array = np.empty(shape, dtype, order)
    for position, column in enumerate(columns):
        array[:, position] = column
    return array
