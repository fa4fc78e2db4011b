"""scikit-learn's own checks for the regressor of images."""

from sklearn.base import clone
from sklearn.utils import estimator_checks
from sklearn.utils.validation import validate_data

from sktorch_tab import ImageRegressor

# Weights equal repeated rows only with no rounding, sampling or batch statistics.
EXACT = {
    "precision": "float64",
    "batch_size": 10_000,
    "max_epochs": 10,
    "augment": False,
    "batch_norm": False,
}


class RowsAsImagesRegressor(ImageRegressor):
    """The checks give two dimensions, so each row becomes an image one pixel high."""

    def _read(self, X, *, reset):
        return super()._read(validate_data(self, X, reset=reset)[:, None], reset=reset)


@estimator_checks.parametrize_with_checks(
    [RowsAsImagesRegressor(max_epochs=10, conv_channels=(32, 32))]
)
def test_scikit_learn_check(estimator, check):
    is_exact = "sample_weight_equivalence" in repr(check)
    check(clone(estimator).set_params(**EXACT) if is_exact else estimator)
