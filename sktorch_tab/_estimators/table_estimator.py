"""What makes an estimator tabular: how it reads a table, and what it reports of the columns."""

from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.table_input import TableInput, TableParameters
from sktorch_tab._frames.containers import match_records, read_frame
from sktorch_tab._frames.one_row import OneRow
from sktorch_tab._frames.records import is_records
from sktorch_tab._inputs.tables.encoder import TableEncoder
from sktorch_tab._inspection.columns import column_kinds, level_vectors


class TableEstimator(TableParameters, NeuralEstimator):
    """A frame, records, an array or a sparse matrix in."""

    @property
    def column_kinds_(self) -> pd.DataFrame:
        """For each column, the `kind` that it was read as and the `encoding` that it got."""
        labels = pd.Index(self._labels)
        kinds = column_kinds(self._encoder, range(len(labels)))
        return kinds.set_axis(labels if labels.nlevels > 1 else labels.rename("column"))

    @property
    def level_vectors_(self) -> dict[Any, pd.DataFrame]:
        """For each column of levels, the learnt vector of each level."""
        return level_vectors(self._encoder, self.net_.module_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the loss that shuffling columns adds."""
        if (importances := self._fitted.notes.importances) is None:
            raise AttributeError("feature_importances_ is measured by fit, not by partial_fit.")
        return importances

    @property
    def _encoder(self) -> TableEncoder:
        return cast(TableEncoder, self._fitted.encoder)

    @property
    def _labels(self) -> list[Any]:
        """The columns' labels in fit. scikit-learn keeps them only where they are text."""
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        names = {reading.position: reading.name for reading in self._encoder.readings}
        return [names.get(position, position) for position in range(self.n_features_in_)]

    def _input(self) -> TableInput:
        return TableInput(self)

    def _read(self, X: Any, *, reset: bool) -> Any:
        if not reset and is_records(X) and self.__sklearn_is_fitted__():
            return match_records(self, X, self._labels)
        if not sparse.issparse(X):
            frame = read_frame(self, X, reset=reset)
            if not reset and frame is X and not hasattr(self, "feature_names_in_"):
                self._check_labels(frame.columns)
            return frame
        matrix = validate_data(
            self, X, reset=reset, accept_sparse="csc", ensure_all_finite="allow-nan"
        )
        return sparse.csc_array(matrix, dtype=np.float64)

    def _request(self, X: Any) -> Any:
        if row := OneRow.of_record(self._labels, X):
            return row
        table = self._read(X, reset=False)
        is_one = isinstance(table, pd.DataFrame) and len(table) == 1
        return OneRow.of_frame(table) if is_one else table

    def _check_labels(self, labels: pd.Index) -> None:
        """scikit-learn checks the order of the columns only where their names are text."""
        places = {str(label): place for place, label in enumerate(labels)}
        for column in self._encoder.used.values() if self.__sklearn_is_fitted__() else ():
            if places.get(str(column.name), column.position) != column.position:
                raise ValueError(
                    f"Column {column.name} was at position {column.position} in fit. The "
                    "columns must be in the same order as they were in fit."
                )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
