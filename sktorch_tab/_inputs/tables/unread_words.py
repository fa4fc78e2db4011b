"""Words among dates, such as "never" and "pending", which all parse as missing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import distinct_values, level_key
from sktorch_tab._frames.one_row import OneRow
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.tables.levels import LevelColumn
from sktorch_tab._storage.records import stored


@stored("unread words column")
@dataclass(frozen=True, kw_only=True)
class UnreadWords(LevelColumn):
    """A category for each of `words`, and one for all the rest, so that no date becomes one."""

    words: list[str]

    def survey(self, column: pd.Series) -> pd.Categorical:
        return super().survey(self._words_alone(column))

    def read(self, column: pd.Series) -> np.ndarray:
        return super().read(self._words_alone(column))

    def read_one(self, row: OneRow) -> np.ndarray:
        return self.read(row.column(self.position))

    def onnx_read(self, graph: Graph, source: Source) -> str:
        raise ValueError(
            f"Column {source.name!r} holds words such as {self.words[0]!r} among its dates, which "
            "a float64 input cannot carry. Move them to a column of their own."
        )

    def _words_alone(self, column: pd.Series) -> pd.Series:
        positions, values = distinct_values(column)
        texts = pd.Series([level_key(value) for value in values], name=self.name, dtype=object)
        return texts.where(texts.isin(self.words)).iloc[positions]
