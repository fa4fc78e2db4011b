"""The parts of the standard pipeline around its `ColumnTransformer`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._utils.frames import as_pandas, is_frame, match_records, read_frame
from sktorch_tab._utils.records import is_records
from sktorch_tab._utils.serialization import public


@public
def prefix_transformed(branch: str, column: str) -> str:
    """Name a column of the `ColumnTransformer`'s output."""
    return column if branch == "remainder" else f"{branch}__{column}"


@public
class PandasFrame(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Hand on records, or a frame of any library, as pandas.

    A `ColumnTransformer` refuses pyarrow tables, and turns polars times into floats.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Record the columns of `X`."""
        read_frame(self, self._convert(X), reset=True)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Return `X` as a pandas frame."""
        check_is_fitted(self)
        return match_records(self, X) if is_records(X) else self._convert(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the column names seen in `fit`."""
        check_is_fitted(self)
        return self.feature_names_in_

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's setting. What this step hands to the next is always pandas."""
        return self

    @staticmethod
    def _convert(X: Any) -> pd.DataFrame:
        if not is_frame(X):
            raise TypeError(
                "This pipeline matches columns by name, so X must be a pandas, polars or "
                f"pyarrow frame, or records. Got {type(X).__name__}."
            )
        return as_pandas(X)
