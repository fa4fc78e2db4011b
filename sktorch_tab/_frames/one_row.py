"""A single row as its bare values. A pandas column costs more than a prediction from it does."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

# Values of these very types mean the same alone as they do in a column.
PLAIN_NUMBERS = frozenset([float, int, bool, np.float64, np.int64])
PLAIN_LEVELS = PLAIN_NUMBERS | {str, type(None)}
_SCALARS = PLAIN_LEVELS | {pd.Timestamp}


class OneRow:
    """The `values` of a table of one row. `column` gives any of them as pandas would hold it."""

    def __init__(
        self, labels: Sequence[Any], values: list[Any], frame: pd.DataFrame | None = None
    ) -> None:
        self.labels, self.values, self.frame = labels, values, frame
        self.shape = 1, len(values)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        """Return the only row of `frame`."""
        return cls(frame.columns, frame.to_numpy(object)[0].tolist(), frame)

    @classmethod
    def of_record(cls, labels: Sequence[Any], X: Any) -> Self | None:
        """Return the row, if `X` is a dict with a usual value for each label, or a list of one."""
        record: Mapping[Any, Any] = X[0] if type(X) is list and len(X) == 1 else X
        if type(record) is not dict:
            return None
        values = [record.get(label, ...) for label in labels]
        return cls(labels, values) if _SCALARS.issuperset(map(type, values)) else None

    def column(self, position: int) -> pd.Series:
        """Return one value as a column."""
        if self.frame is None:
            return pd.Series([self.values[position]], name=self.labels[position])
        return self.frame[self.labels[position]]
