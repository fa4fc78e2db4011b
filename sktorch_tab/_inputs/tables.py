"""A raw table as the arrays that `EmbeddingMLP` takes."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sktorch_tab._inputs.copies import originals
from sktorch_tab._inputs.entities import Entities, find_entities
from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._inputs.groupings import MIN_LEVELS, fine_keys, key_pairs, span_keys
from sktorch_tab._inputs.groups import Groups, Key
from sktorch_tab._inputs.kinds import Kind, detect_kind
from sktorch_tab._inputs.levels import LevelColumn, as_levels
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.quantities import QuantityColumn, view
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.tokens import TextColumn, ThinColumns, column_at
from sktorch_tab.preprocessing._levels import level_key

MIN_BINS, MAX_BINS = 8, 32
ROWS_PER_BIN, FEWEST_ROWS_PER_BIN = 50, 12
# Wide tables get fewer ramps a column, so that all together stay under this.
MAX_RAMPS = 2048
# The search for groups looks at no more rows than this.
MAX_SEARCHED = 250_000
# Where more of a later chunk than this is gaps or levels without a feature, a warning says so.
MAX_UNLEARNT = 0.5


@dataclass
class Survey:
    """A table's columns, read by their kinds before anything is learnt from the target."""

    table: Any
    kinds: dict[int, Kind] = field(default_factory=dict)
    quantities: list[QuantityColumn] = field(default_factory=list)
    values: dict[int, Any] = field(default_factory=dict)
    thin: ThinColumns | None = None
    entities: Entities | None = None

    @classmethod
    def of(cls, table: Any, declared: dict[int, Kind]) -> Self:
        """Read a frame or a sparse matrix."""
        self = cls(table)
        positions: Any = range(table.shape[1])
        if sparse.issparse(table):
            self.thin, dense = ThinColumns.learn(table)
            positions = sorted({*dense.tolist(), *declared})
        for position in positions:
            column = column_at(table, position)
            self.kinds[position] = kind = declared.get(position) or detect_kind(column)
            if kind.name in ("levels", "text"):
                self.values[position] = as_levels(column)
            elif kind.name != "identifier":
                self.quantities.append(QuantityColumn.learn(position, column, kind))
                self.values[position] = self.quantities[-1].read(column)
        return self

    def find_entities(self, copies: np.ndarray | None, target: np.ndarray) -> None:
        """Look for rows that are about the same customer, patient or the like."""
        numbers = {column.position: self.values[column.position] for column in self.quantities}
        found = find_entities(numbers, _searched(np.arange(len(target))[originals(copies)]), target)
        # The rows of one moment share its weather and its prices, but are about no entity.
        if found and all(self.kinds[position].name != "time" for position in found.traits):
            self.entities = found

    def identity(self) -> list[np.ndarray]:
        """Return the columns by which the model can tell rows apart."""
        columns = [self.values[column.position] for column in self.quantities]
        for position, kind in self.kinds.items():
            if kind.name in ("levels", "text"):
                codes = self.values[position].codes
                is_met_once = (np.bincount(codes)[codes] == 1) & (kind.name == "levels")
                columns.append(np.where(is_met_once, -1, codes))
        if self.thin and len(self.thin.owners):
            mixer = np.random.default_rng(0).normal(size=len(self.thin.owners))
            columns.append(self.thin.tokens(self.table) @ mixer)
        return columns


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
    constants: dict[int, str] = field(
        default_factory=dict
    )  # What each column that never varied held.

    @classmethod
    def learn(
        cls,
        survey: Survey,
        weights: np.ndarray | None,
        copies: np.ndarray | None,
        supervision: Supervision | None,
        *,
        encoding: str,
        embed_all: bool,
        dtype: str,
    ) -> tuple[Self, Inputs]:
        """Return the encoder of a frame or sparse matrix, and the inputs to train on."""
        self, table = cls(encoding, dtype, survey.quantities, kinds=survey.kinds), survey.table
        distinct = np.arange(table.shape[0])[originals(copies)]
        read = self._learn_columns(survey, distinct, embed_all)
        n_bins = min(MAX_BINS, max(MIN_BINS, len(distinct) // ROWS_PER_BIN))
        n_bins = min(
            n_bins, int(Evidence.of(table.shape[0], weights, copies).n_rows // FEWEST_ROWS_PER_BIN)
        )
        n_bins = min(n_bins, MAX_RAMPS // max(len(read), 1)) if encoding == "auto" else 0
        # Without folds, the rows to come are later ones: a time split, or a stream.
        numbers, forecasts = [], supervision is None
        for column in self.quantities:
            column.learn_scales(read[column.position], weights, encoding, n_bins, forecasts)
            numbers += [values.astype(dtype) for values in column.encode(read[column.position])]
        self.quantities = [column for column in self.quantities if column.scales]
        used = {c.position for c in self.quantities} | {c.position for c in self.levels}
        for position in sorted(self.kinds.keys() - used):
            if len(held := _levels_in(column_at(table, position))) == 1:
                self.constants[position] = held.pop()
        for keys in self._groupings(read, supervision, distinct, survey.entities):
            groups, values = Groups.learn(keys, read, supervision, distinct, n_bins)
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

    def widened(self, table: Any) -> Self:
        """Return an encoder whose ranges cover a later chunk. Warn of what it cannot take in."""
        quantities, lost = [], {}
        for column in self.quantities:
            values = column.read(column_at(table, column.position))
            scales = {n: s.widened(view(n, values)) for n, s in column.scales.items()}
            quantities.append(replace(column, scales=scales))
            if "value" not in scales and pd.Series(values).nunique() > 1:
                lost[column.name] = "had one value only"
            elif "gap" not in scales and np.isnan(values).mean() > MAX_UNLEARNT:
                lost[column.name] = "had no gaps"
        for levels in self.levels:
            unseen = levels.read(column_at(table, levels.position)) == 0
            if levels.shares and len(unseen) >= MIN_LEVELS and unseen.mean() > MAX_UNLEARNT:
                lost[levels.name] = "had other levels"
        for position, constant in self.constants.items():
            if _levels_in(found := column_at(table, position)) != {constant}:
                lost[found.name] = "was constant or empty"
        for name, cause in lost.items():
            warnings.warn(
                f"Column {name!r} {cause} when the encodings were fixed, so partial_fit cannot "
                "learn what it holds now. Start again from rows that are like all the data.",
                UserWarning,
                stacklevel=2,
            )
        return replace(self, quantities=quantities)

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
        self, survey: Survey, distinct: np.ndarray, embed_all: bool
    ) -> dict[int, np.ndarray]:
        """Learn the levels and the words, and return the values read from each column."""
        read = {column.position: survey.values[column.position] for column in self.quantities}
        self.bags += [survey.thin] if survey.thin else []
        for position, kind in self.kinds.items():
            column = column_at(survey.table, position)
            if kind.name == "text":
                self.bags.append(TextColumn.learn(position, column.iloc[distinct]))
            if kind.name in ("levels", "text"):
                found = survey.values[position]
                levels, indices = LevelColumn.learn(
                    position, column.name, found, distinct, embed_all
                )
                if indices.min() < indices.max():
                    self.levels.append(levels)
                    read[position] = indices
        self.bags = [bag for bag in self.bags if len(bag.owners)]
        return read

    def _groupings(
        self,
        read: dict[int, np.ndarray],
        supervision: Supervision | None,
        distinct: np.ndarray,
        entities: Entities | None,
    ) -> list[list[Key]]:
        """Return the keys, alone or in pairs, whose groups get counts and target means."""
        keys = [Key(column.position, len(column.levels) + 1) for column in self.levels]
        if not supervision:
            return [[key] for key in keys if key.size > MIN_LEVELS]
        searched = _searched(distinct)
        some, supervision = (
            {c: values[searched] for c, values in read.items()},
            supervision[searched],
        )
        for column in self.quantities:
            values = some[column.position]
            if column.kind.name == "time":
                keys += span_keys(column.position, read[column.position][distinct])
            elif self.encoding == "auto":
                own = (
                    entities.numbers[searched]
                    if entities and column.position in entities.traits
                    else None
                )
                keys += fine_keys(column.position, values, supervision, own)
        return [[key] for key in keys if key.size > MIN_LEVELS] + key_pairs(keys, some, supervision)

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


def _levels_in(column: pd.Series) -> set[str]:
    return {level_key(value) for value in column.drop_duplicates()[:2].tolist()}


def _searched(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // MAX_SEARCHED]


def _stack(
    columns: Iterable[np.ndarray], shape: tuple[int, int], dtype: str, order: Any
) -> np.ndarray:
    array = np.empty(shape, dtype, order)
    for position, column in enumerate(columns):
        array[:, position] = column
    return array
