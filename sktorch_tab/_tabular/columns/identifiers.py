"""Columns that only number the rows."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import Block, Column
from sktorch_tab._tabular.columns.profile import FEW, Profile

_ID_NAME = re.compile(
    r"(?i:^unnamed: 0$|(^|[\W_])(id|index|key|row|rownames)$|^(id|row)[\W_])|[a-z]I[dD]$"
)


@dataclass(frozen=True, kw_only=True)
class IdentifierColumn(Column):
    """Unique integers under a name such as "id". They give the network no features."""

    kind = "identifier"

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        """Unique integers may also be a measurement, so the name must suggest an identifier."""
        column = profile.column
        if column.dtype.kind not in "biuf" or len(column) < FEW or not is_unique_id(column):
            return []
        is_whole = (column.to_numpy(np.float64, na_value=0) % 1 == 0).all()
        return [cls(**profile.where)] if is_whole else []

    def read(self, column: Any) -> None:
        return None

    def blocks(self) -> list[Block]:
        return []

    def encode(self, values: Any) -> list[Any]:
        return []


def is_unique_id(column: pd.Series) -> bool:
    """Return whether `column` has the name of an identifier, and no value twice."""
    return bool(_ID_NAME.search(str(column.name))) and column.is_unique
