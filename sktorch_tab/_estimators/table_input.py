"""What makes an estimator tabular: how it reads a table, and the network that suits one."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.parameters import decided, is_auto, layer_sizes
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._estimators.table_reports import column_kinds, level_vectors
from sktorch_tab._inputs.kinds import Kind
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._inputs.tables import Survey, TableEncoder
from sktorch_tab._inputs.tokens import column_at
from sktorch_tab._training.batches import Rows
from sktorch_tab._training.importance import added_losses
from sktorch_tab._training.splits import deals_own_folds
from sktorch_tab._training.trainer import Plan, with_knots
from sktorch_tab.nn import EmbeddingMLP
from sktorch_tab.preprocessing._frames import read_frame

# The width of the two hidden layers, from this many rows on.
WIDTHS = {0: 64, 100_000: 96, 1_000_000: 128}
LEARNING_RATE = 0.01
LINEAR_LEARNING_RATE = 0.05
WEIGHT_DECAY = 0.05
WARM_UP = 0.1
EPOCHS, MIN_EPOCHS = 20, 4
# An epoch has `FEW_BATCHES` until they reach the usual size, and then more. From `MANY_BATCHES`
# on they grow instead. Beyond `FULL_RATE_BATCHES`, the epochs and the rate fall.
FEW_BATCHES, FULL_RATE_BATCHES, MANY_BATCHES = 14, 32, 128
SMALLEST_BATCH, USUAL_BATCH, LARGEST_BATCH = 16, 512, 2048
# With this many rows for each weight, a linear model has nothing to overfit.
AMPLE_ROWS = 20
RULES = [("gate", "gate"), ("dense.hidden.*.weight", "muon")]


@dataclass(kw_only=True, repr=False, eq=False)
class TabularEstimator(NeuralEstimator):
    """A frame, an array or a sparse matrix in, through an `EmbeddingMLP`."""

    n_members: int = 8
    embedding_dim: int | str = "auto"
    categorical_features: Any = None
    text_features: Any = None
    numeric_encoding: str = "auto"

    _module_class = EmbeddingMLP

    @property
    def column_kinds_(self) -> pd.DataFrame:
        """For each column, the `kind` that it was read as and the `encoding` that it got."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return column_kinds(self._encoder, names)

    @property
    def level_vectors_(self) -> dict[Any, pd.DataFrame]:
        """For each column of levels, the learnt vector of each level."""
        check_is_fitted(self)
        return level_vectors(self._encoder, self.net_.module_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the loss that shuffling columns adds."""
        check_is_fitted(self)
        if self._importances is None:
            raise AttributeError("feature_importances_ is measured by fit, not by partial_fit.")
        return self._importances

    @property
    def _n_members(self) -> int:
        return int(self.n_members)

    def _read(self, X: Any, *, reset: bool) -> Any:
        if not sparse.issparse(X):
            frame = read_frame(self, X, reset=reset)
            if not reset and frame is X and not hasattr(self, "feature_names_in_"):
                self._check_labels(frame.columns)
            return frame
        matrix = validate_data(
            self, X, reset=reset, accept_sparse="csc", ensure_all_finite="allow-nan"
        )
        return sparse.csc_array(matrix, dtype=np.float64)

    def _check_labels(self, labels: pd.Index) -> None:
        """scikit-learn checks the order of the columns only where their names are text."""
        encoder = getattr(self, "_encoder", None)
        for column in [*encoder.quantities, *encoder.levels] if encoder else []:
            if column.name in labels and labels[column.position] != column.name:
                raise ValueError(
                    f"Column {column.name} was at position {column.position} in fit. The "
                    "columns must be in the same order as they were in fit."
                )

    def _cv(self, sample: Sample) -> Any:
        return self.cv

    def _survey(self, sample: Sample) -> tuple[Any, list[np.ndarray]]:
        levels = _positions(self.categorical_features, sample.X, "categorical_features")
        texts = _positions(self.text_features, sample.X, "text_features")
        if both := sorted(set(levels) & set(texts)):
            names = [column_at(sample.X, position).name for position in both]
            raise ValueError(f"{names} are in both categorical_features and text_features.")
        declared = dict.fromkeys(levels, Kind("levels")) | dict.fromkeys(texts, Kind("text"))
        survey = Survey.of(sample.X, declared)
        return survey, survey.identity()

    def _units(self, sample: Sample, targets: np.ndarray) -> np.ndarray | None:
        if sample.groups is None and deals_own_folds(self.cv):
            sample.survey.find_entities(sample.copies, self._target.summaries(targets)[0] * 1.0)
        if not (entities := sample.survey.entities):
            return super()._units(sample, targets)
        names = [column_at(sample.X, position).name for position in entities.traits[:5]]
        warnings.warn(
            f"Many rows share their values in {names}, as the visits of one customer do. The "
            "model is validated on known and new ones alike, so it will be too sure of new ones. "
            "To predict for new ones, pass groups to fit. For known ones, set "
            "cv=KFold(8, shuffle=True).",
            UserWarning,
            stacklevel=2,
        )
        return entities.units(sample.copies)

    def _learn_encoder(self, sample: Sample, supervision: Supervision | None) -> tuple[Any, Inputs]:
        encoder, inputs = TableEncoder.learn(
            sample.survey,
            sample.weights,
            sample.copies,
            supervision,
            encoding=self.numeric_encoding,
            # Without target means, vectors are the only way to learn about many levels.
            embed_all=supervision is None or not is_auto(self.embedding_dim),
            dtype=self._input_dtype,
        )
        if isinstance(self.cv, TimeSeriesSplit):
            _warn_if_unsorted(encoder, sample.X)
        return encoder, inputs

    def _widen(self, X: Any) -> None:
        super()._widen(X)
        knots = self._encoder.layout()["knots"]
        if knots != self.net_.module__knots:
            with_knots(self.net_, knots)
            self._average = None

    def _module_arguments(self, rows: Rows) -> dict[str, Any]:
        width = max(width for n_rows, width in WIDTHS.items() if len(rows) >= n_rows)
        layout = self._encoder.layout()
        hidden = layer_sizes(self.hidden_layer_sizes, (width, width))
        if not hidden and decided(self.dropout, 0):
            raise ValueError("dropout acts on hidden layers, but hidden_layer_sizes is empty.")
        if hidden and is_auto(self.optimizer):
            groups: dict[Any, int] = {}
            sources = [*self._encoder.sources, *["tokens"] * bool(layout["n_tokens"])]
            layout["gate_groups"] = [groups.setdefault(source, len(groups)) for source in sources]
        return {
            **layout,
            "hidden_layer_sizes": hidden,
            "embedding_dim": self.embedding_dim,
            "n_members": self._n_members,
        }

    @property
    def _is_linear(self) -> bool:
        return not is_auto(self.hidden_layer_sizes) and not np.size(self.hidden_layer_sizes)

    def _plan(self, n_rows: int) -> Plan:
        plan = super()._plan(n_rows)
        if self._is_linear and is_auto(self.early_stopping) and self.scoring is None:
            layout = self._encoder.layout()
            n_weights = layout["n_numbers"] + layout["n_tokens"] + sum(layout["cardinalities"])
            n_weights += sum(map(len, layout["knots"] or ()))
            if n_rows >= AMPLE_ROWS * n_weights:  # Its best epoch would only be the luckiest.
                return replace(plan, patience=None)
        return plan

    def _default_plan(self, n_rows: int) -> Plan:
        is_linear = self._is_linear
        size = max(min(n_rows / FEW_BATCHES, USUAL_BATCH), n_rows / MANY_BATCHES)
        batch_size, n_batches = self._batches(
            n_rows, math.ceil(np.clip(size, SMALLEST_BATCH, LARGEST_BATCH))
        )
        pace = min(1, FULL_RATE_BATCHES / n_batches) ** 0.5
        return Plan(
            learning_rate=(LINEAR_LEARNING_RATE if is_linear else LEARNING_RATE) * max(pace, 0.2),
            weight_decay=0.0 if is_linear else WEIGHT_DECAY * pace,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, round(EPOCHS * pace)),
            warm_up=WARM_UP,
            rules=RULES,
            adapts=() if is_linear else ("dropout", "weight_decay", "gate"),
            # Three digits are too few for coefficients, and for numbers that were not centred.
            precision="float32" if is_linear or self.numeric_encoding == "none" else "bfloat16",
        )

    def _learn_from(self, held: Rows | None, training: Rows, rng: np.random.Generator) -> None:
        super()._learn_from(held, training, rng)
        module, loss, rows = self.net_.module_, self.net_.criterion_, held or training
        added = added_losses(module, loss, self._encoder, rows, self.n_features_in_, rng).clip(0)
        self._importances = added / (added.sum() or 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _positions(chosen: Any, table: Any, parameter: str) -> list[int]:
    """Return the positions of columns that were chosen by name, by position or by a mask."""
    n_columns = table.shape[1]
    items: list[Any] = [] if chosen is None else [chosen] if np.isscalar(chosen) else list(chosen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"The mask {parameter} has {len(items)} values for {n_columns} columns."
            )
        return np.flatnonzero(items).tolist()
    names = table.columns if isinstance(table, pd.DataFrame) else []
    positions = []
    for item in items:
        if isinstance(item, Integral) and -n_columns <= int(item) < n_columns:
            positions.append(int(item) % n_columns)
        elif item in names:
            positions.append(list(names).index(item))
        else:
            raise ValueError(f"{parameter} names {item!r}, which is not a column of X.")
    return positions


def _warn_if_unsorted(encoder: TableEncoder, table: Any) -> None:
    """One sorted column of times is enough: the others may be birthdays."""
    times = {
        column.name: pd.Series(column.read(column_at(table, column.position))).dropna()
        for column in encoder.quantities
        if column.kind.name == "time"
    }
    if times and not any(seconds.is_monotonic_increasing for seconds in times.values()):
        warnings.warn(
            f"cv is a TimeSeriesSplit, but the rows are not sorted by {list(times)}, so "
            "validation looks ahead. Sort them, oldest first.",
            UserWarning,
            stacklevel=2,
        )
