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

# Up to this many rows, scaling the whole matrix at once is faster than scaling block by block.
FEW_ROWS = 128


@stored("table")
@dataclass(frozen=True)
class TableEncoder(Encoder):
    """The fitted encoders of a table's columns, with its count and target encodings."""

    column_encoders: list[
        Column
    ]  # Other records refer to a column encoder by its index in this list.
    statistics: list[Statistics]
    constants: dict[int, str]  # By position, the value of each column that never varied.
    is_piecewise_linear: bool  # Whether the network gives numbers a piecewise-linear encoding.
    dtype: str
    references: dict[int, DriftReference] = field(default_factory=dict)  # By encoder index.

    @cached_property
    def used(self) -> dict[int, Column]:
        """The column encoders that learnt something, by index."""
        return {
            index: encoder for index, encoder in enumerate(self.column_encoders) if encoder.is_used
        }

    @cached_property
    def layout(self) -> Layout:
        """The blocks of the column encoders, and then those of the statistics."""
        own = (encoder.blocks() for encoder in self.used.values())
        return Layout([*chain(*own, *(s.blocks(self.column_encoders) for s in self.statistics))])

    @property
    def knots(self) -> list[list[float]] | None:
        """The bin edges of each numeric input, or None without a piecewise-linear encoding."""
        return [block.knots for block in self.layout.numbers] if self.is_piecewise_linear else None

    def first_encoders(self, n_columns: int) -> list[Column]:
        """Return each raw column's first encoder. `SparseColumns`, at -1, covers the rest."""
        firsts = {encoder.position: encoder for encoder in reversed(self.column_encoders)}
        return [firsts.get(position) or firsts[-1] for position in range(n_columns)]

    def numbers_of(self, owner: Column | Statistics) -> list[int]:
        """Return the indices of the numeric inputs that `owner` makes."""
        columns = [e for e in self.used.values() for _ in Layout(e.blocks()).numbers]
        owners = [*columns, *(found for found in self.statistics for _ in found.names)]
        return [index for index, other in enumerate(owners) if other is owner]

    def encode(self, table: Any) -> Inputs:
        return self.inputs_of(self.read(table), table.shape[0])

    def read(self, table: Any) -> dict[int, Any]:
        """Return the parsed values of each used encoder, by index. Warn if they have drifted."""
        if isinstance(table, OneRow):
            return {index: encoder.read_one(table) for index, encoder in self.used.items()}
        read = {index: encoder.read(encoder.take(table)) for index, encoder in self.used.items()}
        if (n_rows := table.shape[0]) >= MIN_ROWS:
            found = (
                r.drift(self.column_encoders[i], table, read[i]) for i, r in self.references.items()
            )
            warn_of_drift([*chain(*found)], n_rows)
        return read

    def with_drift_reference(self, table: Any, read: dict[int, Any]) -> Self:
        """Return this encoder with these rows as its drift reference. Warn if it has no inputs."""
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
        firsts = {encoder.position: index for index, encoder in reversed(self.used.items())}
        found = {
            index: DriftReference.of(encoder, encoder.take(table), read[index])
            for index, encoder in self.used.items()
            if index == firsts[encoder.position] and encoder.position >= 0
        }
        return replace(self, references={index: r for index, r in found.items() if r})

    def inputs_of(self, read: dict[int, Any], n_rows: int) -> Inputs:
        """Return the inputs for what `read` gave."""
        numbers = chain.from_iterable(found.encode(read) for found in self.statistics)
        return self.assemble(read, numbers, n_rows, order="F")

    def assemble(
        self, read: dict[int, Any], statistics: Iterable[np.ndarray], n_rows: int, order: Any
    ) -> Inputs:
        """Return the network's inputs. Blocks are encoded one at a time, to save memory."""
        layout = self.layout
        are_few = n_rows <= FEW_ROWS
        numbers = np.empty((n_rows, len(layout.numbers)), float if are_few else self.dtype, order)
        codes = np.empty((n_rows, len(layout.codes)), np.int32, order)
        free_codes = iter(codes.T)
        start = 0
        matrices = []
        own = chain.from_iterable(e.encode(read[index]) for index, e in self.used.items())
        for block, values in zip(layout.blocks, chain(own, statistics), strict=True):
            if isinstance(block, NumberBlock):
                scaled = block.scale.apply(values) if block.scale and not are_few else values
                # Transposed, both (rows,) and (rows, width) broadcast to the block's inputs.
                numbers.T[start : start + block.width] = scaled.T
                start += block.width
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
        """Extend the encoders to a `partial_fit` chunk. Warn of values that they cannot cover."""
        encoders = list(self.column_encoders)
        causes: dict[Any, str] = {}
        for index, encoder in self.used.items():
            encoders[index], cause = encoder.widened(encoder.take(table))
            if cause:
                causes[encoder.name] = cause
        for position, constant in self.constants.items():
            if constant_value(column := column_at(table, position)) != constant:
                causes[column.name] = "was constant or empty"
        for name, cause in causes.items():
            warnings.warn(
                f"Column {name!r} {cause} when the encodings were fixed, so partial_fit cannot "
                "learn what it holds now. Start again from rows that are like all the data.",
                UserWarning,
                stacklevel=2,
            )
        references = {
            index: reference.widened(
                self.column_encoders[index], self.column_encoders[index].take(table)
            )
            for index, reference in self.references.items()
        }
        return replace(self, column_encoders=encoders, references=references)

    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, tuple[int]]:
        return self.onnx_inputs(graph, self.onnx_read(graph, sources)), (len(self.layout.dense),)

    def onnx_read(self, graph: Graph, sources: Sequence[Source]) -> dict[int, str]:
        """Declare the graph's inputs, and return what `read` gives."""
        if not self.layout.blocks:
            raise ValueError("No column varied in fit, so there is nothing to export.")
        for source, encoder in zip(sources, self.first_encoders(len(sources)), strict=True):
            source.declare(graph, encoder.onnx_form)
        return {i: e.onnx_read(graph, sources[e.position]) for i, e in self.used.items()}

    def onnx_inputs(self, graph: Graph, read: dict[int, str]) -> str:
        """Return the inputs as one matrix, with the codes before the numbers."""
        values = chain(
            *(encoder.onnx_encode(graph, read[index]) for index, encoder in self.used.items()),
            *(found.onnx_encode(graph, read) for found in self.statistics),
        )
        parts = []
        numbers = []
        for block, value in zip(self.layout.blocks, values, strict=True):
            if isinstance(block, CodeBlock):
                parts.append(graph.cast(value, np.float32))
            else:
                numbers.append(graph.cast(value, np.float64))
        if numbers:
            scales = [block.scale for block in self.layout.numbers]
            parts.append(scale_in_onnx(graph, graph("Concat", *numbers, axis=1), scales))
        return graph("Concat", *parts, axis=1)


def constant_value(column: pd.Series) -> str | None:
    """Return the one value that `column` holds, as a category key, or None if it holds several."""
    keys = {category_key(value) for value in column.drop_duplicates()[:2].tolist()}
    return keys.pop() if len(keys) == 1 else None
