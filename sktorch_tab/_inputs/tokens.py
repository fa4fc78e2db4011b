"""Free text and mostly empty sparse columns, as weighted tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from sktorch_tab._inputs.kinds import UNSPACED
from sktorch_tab.preprocessing._levels import distinct_values, level_key
from sktorch_tab.preprocessing._numbers import check_finite

MAX_WORDS = 8192
MAX_THIN_COLUMNS = 32_768
# A sparse column with at least this share of values is treated like any column of numbers.
MIN_DENSITY = 0.05
_TOKEN = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"


@dataclass
class TextColumn:
    """A column read as damped counts of the words that occur in at least two rows."""

    position: int
    name: Any
    words: list[str]

    @classmethod
    def learn(cls, position: int, column: pd.Series) -> Self:
        """Find the most frequent words."""
        positions, texts = _distinct_texts(column)
        # The extra word keeps the vectoriser from raising on a column with none.
        vectorizer = CountVectorizer(token_pattern=_TOKEN, binary=True)
        present = vectorizer.fit_transform([*texts, "_"])
        n_rows = present.T @ np.bincount(positions % len(texts), minlength=len(texts) + 1)
        kept = np.argsort(-n_rows, kind="stable")[:MAX_WORDS]
        kept = kept[(n_rows[kept] > 1) & (n_rows[kept] < len(column))]
        words = vectorizer.get_feature_names_out()[kept].tolist()
        return cls(position, column.name, words)

    @property
    def owners(self) -> np.ndarray:
        """The position of the column behind each token."""
        return np.full(len(self.words), self.position)

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        return CountVectorizer(token_pattern=_TOKEN, vocabulary=self.words, dtype=np.float32)

    def tokens(self, table: Any) -> Any:
        """Return a sparse matrix of shape (rows, words), each row of length one."""
        positions, texts = _distinct_texts(column_at(table, self.position))
        counts = self._vectorizer.transform(texts)
        counts.data = 1 + np.log(counts.data)
        return normalize(counts, copy=False)[positions]


@dataclass
class ThinColumns:
    """The columns of a sparse matrix that are too empty to be worth making dense."""

    owners: np.ndarray
    largest: np.ndarray

    @classmethod
    def learn(cls, matrix: Any) -> tuple[Self, np.ndarray]:
        """Return the thin columns, and the positions of the others."""
        n_values = matrix.count_nonzero(axis=0)
        is_dense = n_values >= MIN_DENSITY * matrix.shape[0]
        thin = np.flatnonzero(~is_dense & (n_values > 1))
        thin = np.sort(thin[np.argsort(-n_values[thin], kind="stable")[:MAX_THIN_COLUMNS]])
        largest = abs(matrix[:, thin]).nanmax(axis=0).toarray()
        return cls(thin[largest > 0], largest[largest > 0]), np.flatnonzero(is_dense)

    def tokens(self, table: Any) -> Any:
        """Return a sparse matrix of these columns, between -1 and 1. A gap counts as zero."""
        if isinstance(table, pd.DataFrame):
            matrix = sparse.csr_array(table.iloc[:, self.owners].to_numpy(np.float64, na_value=0))
        else:
            matrix = table[:, self.owners].tocsr()
        scaled = np.nan_to_num(check_finite(matrix.data, "X") / self.largest[matrix.indices])
        matrix.data = scaled.clip(-1, 1).astype(np.float32)
        return matrix


def column_at(table: Any, position: int) -> pd.Series:
    """Return one column of a frame or a sparse matrix."""
    if isinstance(table, pd.DataFrame):
        return table[table.columns[position]]
    return pd.Series(table[:, [position]].toarray().ravel(), name=position)


def _distinct_texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    positions, values = distinct_values(column)
    return positions, [level_key(value) for value in values]
