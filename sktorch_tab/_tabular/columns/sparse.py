"""The columns of a sparse matrix that are too empty to be worth making dense."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sktorch_tab._tabular.columns.column import Block, Column, TokenBlock
from sktorch_tab._utils.frames import check_finite
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.serialization import stored

# Only this many columns stay sparse: those with the most nonzero values. The rest are dropped.
MAX_SPARSE_COLUMNS = 32_768
# A sparse column with at least this fraction of nonzero values is treated as a dense one.
MIN_DENSITY = 0.05


@stored("sparse columns")
@dataclass(frozen=True, kw_only=True)
class SparseColumns(Column):
    """One encoder for all the columns at `positions`, each of which becomes a token."""

    kind = "sparse"

    position: int = -1
    name: Any = None
    positions: np.ndarray
    largest: np.ndarray  # The largest absolute value of each in `fit`.

    @classmethod
    def of(cls, matrix: Any, kept_dense: Collection[int]) -> tuple[Self, np.ndarray]:
        """Return the encoder of the columns that stay sparse, and the dense ones' positions."""
        n_values = matrix.count_nonzero(axis=0)
        is_dense = n_values >= MIN_DENSITY * matrix.shape[0]
        is_dense[list(kept_dense)] = True
        kept = np.flatnonzero(~is_dense & (n_values > 1))
        kept = np.sort(kept[np.argsort(-n_values[kept], kind="stable")[:MAX_SPARSE_COLUMNS]])
        largest = abs(matrix[:, kept]).nanmax(axis=0).toarray()
        encoder = cls(positions=kept[largest > 0], largest=largest[largest > 0])
        return encoder, np.flatnonzero(is_dense)

    def take(self, table: Any) -> Any:
        if isinstance(table, pd.DataFrame):
            return sparse.csr_array(table.iloc[:, self.positions].to_numpy(np.float64, na_value=0))
        return table[:, self.positions].tocsr()

    def read(self, column: Any) -> Any:
        """Return the values scaled to lie between -1 and 1. A missing value counts as zero."""
        scaled = np.nan_to_num(check_finite(column.data, "X") / self.largest[column.indices])
        column.data = scaled.clip(-1, 1).astype(np.float32)
        return column

    def duplicate_key(self, extracted: Any) -> np.ndarray:
        # A random projection: equal rows get equal numbers, and others almost surely do not.
        return extracted @ np.random.default_rng(0).normal(size=len(self.positions))

    def blocks(self) -> list[Block]:
        return [TokenBlock("token weight", self.positions)] if len(self.positions) else []

    def encode(self, values: Any) -> list[Any]:
        return [values]

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.name

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        raise ValueError("X was sparse, which ONNX cannot encode exactly. Make it dense.")
