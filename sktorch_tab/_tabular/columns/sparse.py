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

MAX_THIN_COLUMNS = 32_768
# A sparse column with at least this share of values is treated like any column of numbers.
MIN_DENSITY = 0.05


@stored("sparse columns")
@dataclass(frozen=True, kw_only=True)
class SparseColumns(Column):
    """One reading for all the thin columns, at `positions`. It has no position of its own."""

    kind = "sparse"

    position: int = -1
    name: Any = None
    positions: np.ndarray
    largest: np.ndarray

    @classmethod
    def of(cls, matrix: Any, kept_dense: Collection[int]) -> tuple[Self, np.ndarray]:
        """Return the thin columns, and the positions of the dense ones."""
        n_values = matrix.count_nonzero(axis=0)
        is_dense = n_values >= MIN_DENSITY * matrix.shape[0]
        is_dense[list(kept_dense)] = True
        thin = np.flatnonzero(~is_dense & (n_values > 1))
        thin = np.sort(thin[np.argsort(-n_values[thin], kind="stable")[:MAX_THIN_COLUMNS]])
        largest = abs(matrix[:, thin]).nanmax(axis=0).toarray()
        return cls(positions=thin[largest > 0], largest=largest[largest > 0]), np.flatnonzero(
            is_dense
        )

    def take(self, table: Any) -> Any:
        if isinstance(table, pd.DataFrame):
            return sparse.csr_array(table.iloc[:, self.positions].to_numpy(np.float64, na_value=0))
        return table[:, self.positions].tocsr()

    def read(self, column: Any) -> Any:
        """Return the values between -1 and 1. A gap counts as zero."""
        scaled = np.nan_to_num(check_finite(column.data, "X") / self.largest[column.indices])
        column.data = scaled.clip(-1, 1).astype(np.float32)
        return column

    def identity(self, surveyed: Any) -> np.ndarray:
        return surveyed @ np.random.default_rng(0).normal(size=len(self.positions))

    def blocks(self) -> list[Block]:
        return [TokenBlock("token weight", self.positions)] if len(self.positions) else []

    def encode(self, values: Any) -> list[Any]:
        return [values]

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.name

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        raise ValueError("X was sparse, which ONNX cannot encode exactly. Make it dense.")
