"""One contract for every public estimator: scikit-learn's own checks."""

import numpy as np
import pytest
from helpers import may_fall_back
from sklearn.base import clone
from sklearn.utils import estimator_checks
from sklearn.utils.validation import validate_data

from sktorch_tab import (
    ColorNormalizer,
    ImageClassifier,
    ImageRegressor,
    Log10Scaler,
    RareLevelLumper,
    SequenceClassifier,
    SequenceRegressor,
    TabularClassifier,
    TabularEmbedder,
    TabularRegressor,
)


class AsSequences:
    """The checks give two dimensions, so each row becomes one step of many features."""

    def _read(self, X, *, reset):
        rows = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
        # The added feature keeps a row that is all NaN from being an empty sequence.
        steps = np.c_[rows, np.zeros(len(rows))][:, None]
        self._inner = SequenceClassifier() if reset else self._inner
        return self._inner._read(steps, reset=reset)


class RowsAsSequences(AsSequences, SequenceClassifier):
    pass


class RowsAsSequenceNumbers(AsSequences, SequenceRegressor):
    pass


class AsImages:
    """The checks give two dimensions, so each row becomes an image one pixel high."""

    def _read(self, X, *, reset):
        return super()._read(validate_data(self, X, reset=reset)[:, None], reset=reset)


class RowsAsImages(AsImages, ImageClassifier):
    pass


class RowsAsImageNumbers(AsImages, ImageRegressor):
    pass


TRANSFORMERS = [ColorNormalizer(), RareLevelLumper(), Log10Scaler()]
TABULAR = [TabularClassifier(), TabularRegressor(), TabularEmbedder()]
SEQUENCES = [RowsAsSequences(channels="last"), RowsAsSequenceNumbers(channels="last")]
# The default of several hundred steps on any data would take the checks minutes.
IMAGES = [
    RowsAsImages(max_epochs=20, conv_channels=(8, 8)),
    RowsAsImageNumbers(max_epochs=10, conv_channels=(32, 32)),
]


def exact(estimator):
    """Weights equal repeated rows only with no rounding, sampling or batch statistics."""
    settings = {
        "precision": "float64",
        "batch_size": 10_000,
        "dropout": 0.0,
        "max_epochs": 10,
        "numeric_encoding": "standard",
        "augment": False,
        "batch_norm": False,
        **({"conv_channels": ()} if isinstance(estimator, AsSequences) else {}),
    }
    known = estimator.get_params()
    return clone(estimator).set_params(**{k: v for k, v in settings.items() if k in known})


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(TRANSFORMERS + TABULAR + SEQUENCES + IMAGES)
@may_fall_back
def test_scikit_learn_check(estimator, check):
    check(exact(estimator) if "sample_weight_equivalence" in repr(check) else estimator)


@pytest.mark.parametrize("transformer", [*TRANSFORMERS, TabularEmbedder(max_epochs=2)], ids=str)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_names_and_output(transformer, check):
    check(type(transformer).__name__, transformer)


@pytest.mark.parametrize("estimator", TRANSFORMERS + TABULAR, ids=str)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
