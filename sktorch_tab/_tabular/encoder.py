"""A raw table as the arrays that a network takes."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sktorch_tab._core.model import Encoder
from sktorch_tab._tabular.columns.column import CodeBlock, Column, Layout, NumberBlock, column_at
from sktorch_tab._tabular.drift import MAX_NAMED, MIN_ROWS, DriftReference, warn_of_drift
from sktorch_tab._tabular.target_encoding.statistics import Statistics
from sktorch_tab._utils.categories import category_key
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import OneRow
from sktorch_tab._utils.rows import Inputs, Ragged
from sktorch_tab._utils.scales import Scale, scale_in_onnx, stacked
from sktorch_tab._utils.serialization import stored

# Up to this many rows, a step over all the numbers at once is quicker than one for each.
FEW_ROWS = 128


@stored("table")
@dataclass(frozen=True)
class TableEncoder(Encoder):
    """The readings of a table's columns, and the statistics of its groups of rows."""

    readings: list[Column]
    statistics: list[Statistics]
    constants: dict[int, str]  # What each column that never varied held.
    has_ramps: bool
    dtype: str
    references: dict[int, DriftReference] = field(default_factory=dict)  # By a reading's place.

    @cached_property
    def used(self) -> dict[int, Column]:
        """The readings from which something was learnt, by their places among all."""
        return {place: reading for place, reading in enumerate(self.readings) if reading.is_used}

    @cached_property
    def layout(self) -> Layout:
        """The blocks of the readings, and then those of the statistics."""
        own = (reading.blocks() for reading in self.used.values())
        return Layout([*chain(*own, *(s.blocks(self.readings) for s in self.statistics))])

    @property
    def knots(self) -> list[list[float]] | None:
        """Where a network should cut each number into ramps, or None if it should leave them."""
        return [block.knots for block in self.layout.numbers] if self.has_ramps else None

    def firsts(self, n_columns: int) -> list[Column]:
        """Return the reading that names each raw column's kind. Position -1 has the rest."""
        firsts = {reading.position: reading for reading in reversed(self.readings)}
        return [firsts.get(position) or firsts[-1] for position in range(n_columns)]

    def numbers_of(self, owner: Column | Statistics) -> list[int]:
        """Return the places among the numbers of those that a reading or some statistics make."""
        owners = [r for r in self.used.values() for b in r.blocks() if isinstance(b, NumberBlock)]
        makers = [*owners, *(found for found in self.statistics for _ in found.names)]
        return [place for place, maker in enumerate(makers) if maker is owner]

    def encode(self, table: Any) -> Inputs:
        return self.inputs_of(self.read(table), table.shape[0])

    def read(self, table: Any) -> dict[int, Any]:
        """Return the values of each reading that is used."""
        if isinstance(table, OneRow):
            return {place: reading.read_one(table) for place, reading in self.used.items()}
        read = {place: reading.read(reading.take(table)) for place, reading in self.used.items()}
        if (n_rows := table.shape[0]) >= MIN_ROWS:
            found = (r.drift(self.readings[i], table, read[i]) for i, r in self.references.items())
            warn_of_drift([*chain(*found)], n_rows)
        return read

    def watching(self, table: Any, read: dict[int, Any]) -> Self:
        """Return this encoder with its training rows as the reference for drift.

        Warn if it can use none of their columns.
        """
        if not self.layout.blocks:
            names = list(getattr(table, "columns", range(table.shape[1])))
            more = f" and {len(names) - MAX_NAMED} more" * (len(names) > MAX_NAMED)
            warnings.warn(
                f"The model can use none of its columns, {names[:MAX_NAMED]}{more}, so it gives "
                "every row the same answer. Each is constant, empty, or different in every row, "
                "as an identifier is. Convert numbers and dates that are written as text.",
                UserWarning,
                stacklevel=2,
            )
        firsts = {reading.position: place for place, reading in reversed(self.used.items())}
        found = {
            place: DriftReference.of(reading, reading.take(table), read[place])
            for place, reading in self.used.items()
            if place == firsts[reading.position] and reading.position >= 0
        }
        return replace(self, references={place: r for place, r in found.items() if r})

    def inputs_of(self, read: dict[int, Any], n_rows: int) -> Inputs:
        """Return the inputs for what `read` gave."""
        numbers = chain.from_iterable(found.encode(read) for found in self.statistics)
        return self.assemble(read, numbers, n_rows, order="F")

    def assemble(
        self, read: dict[int, Any], statistics: Iterable[np.ndarray], n_rows: int, order: Any
    ) -> Inputs:
        """Return the inputs, made a block at a time so that only the result is ever held whole."""
        layout, matrices, are_few = self.layout, [], n_rows <= FEW_ROWS
        numbers = np.empty((n_rows, len(layout.numbers)), float if are_few else self.dtype, order)
        codes = np.empty((n_rows, len(layout.codes)), np.int32, order)
        free_numbers, free_codes = iter(numbers.T), iter(codes.T)
        own = chain.from_iterable(r.encode(read[place]) for place, r in self.used.items())
        for block, values in zip(layout.blocks, chain(own, statistics), strict=True):
            if isinstance(block, NumberBlock):
                scale = None if are_few else block.scale
                next(free_numbers)[:] = scale.apply(values) if scale else values
            elif isinstance(block, CodeBlock):
                next(free_codes)[:] = values
            else:
                matrices.append(values)
        if are_few:
            numbers = self._scales.apply(numbers).astype(self.dtype, order)
        inputs: Inputs = {"X": numbers, "codes": codes}
        if matrices:
            matrix = sparse.hstack(matrices, format="csr")
            lengths = np.diff(matrix.indptr)
            inputs["tokens"] = Ragged.from_lengths(matrix.indices, lengths, 0)
            inputs["token_weights"] = Ragged.from_lengths(matrix.data, lengths, 0)
        return inputs

    @cached_property
    def _scales(self) -> Scale:
        return stacked([block.scale for block in self.layout.numbers])

    def widths(self) -> dict[str, Any]:
        described = self.layout.arguments()
        return {name: described[name] for name in ("n_numbers", "cardinalities", "n_tokens")}

    def covariates(self, inputs: Inputs) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [*inputs["X"].T], [*inputs["codes"].T]

    def widened(self, table: Any) -> Self:
        """Also warn of what the chunk holds that cannot be learnt any more."""
        readings, lost = list(self.readings), dict[Any, str]()
        for place, reading in self.used.items():
            readings[place], cause = reading.widened(reading.take(table))
            lost |= {reading.name: cause} if cause else {}
        for position, constant in self.constants.items():
            if only_level(column := column_at(table, position)) != constant:
                lost[column.name] = "was constant or empty"
        for name, cause in lost.items():
            warnings.warn(
                f"Column {name!r} {cause} when the encodings were fixed, so partial_fit cannot "
                "learn what it holds now. Start again from rows that are like all the data.",
                UserWarning,
                stacklevel=2,
            )
        references = {
            place: reference.widened(self.readings[place], self.readings[place].take(table))
            for place, reference in self.references.items()
        }
        return replace(self, readings=readings, references=references)

    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, tuple[int]]:
        return self.onnx_inputs(graph, self.onnx_read(graph, sources)), (len(self.layout.dense),)

    def onnx_read(self, graph: Graph, sources: Sequence[Source]) -> dict[int, str]:
        """Declare the graph's inputs, and return what `read` gives."""
        if not self.layout.blocks:
            raise ValueError("No column varied in fit, so there is nothing to export.")
        for source, reading in zip(sources, self.firsts(len(sources)), strict=True):
            source.declare(graph, reading.onnx_form)
        return {i: r.onnx_read(graph, sources[r.position]) for i, r in self.used.items()}

    def onnx_inputs(self, graph: Graph, read: dict[int, str]) -> str:
        """Return the inputs as one matrix, with the codes before the numbers."""
        values = chain(
            *(reading.onnx_encode(graph, read[place]) for place, reading in self.used.items()),
            *(found.onnx_encode(graph, read) for found in self.statistics),
        )
        parts, numbers = [], []
        for block, value in zip(self.layout.blocks, values, strict=True):
            if isinstance(block, CodeBlock):
                parts.append(value)
            else:
                numbers.append(graph.cast(value, np.float64))
        if numbers:
            scales = [block.scale for block in self.layout.numbers]
            parts.append(scale_in_onnx(graph, graph("Concat", *numbers, axis=1), scales))
        return graph("Concat", *parts, axis=1)


def only_level(column: pd.Series) -> str | None:
    """Return the one value that `column` holds, as a level, or None if it holds several."""
    levels = {category_key(value) for value in column.drop_duplicates()[:2].tolist()}
    return levels.pop() if len(levels) == 1 else None
