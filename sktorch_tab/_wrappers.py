"""The way from a scikit-learn wrapper to the estimator inside it."""

from typing import Any

from sklearn.pipeline import Pipeline


def innermost(model: Any) -> Any:
    """Return the fitted estimator in a search, a pipeline or a wrapper of one estimator."""
    if isinstance(model, Pipeline):
        return innermost(model[-1])
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if hasattr(model, name):
            return innermost(getattr(model, name))
    if hasattr(model, "calibrated_classifiers_"):
        return innermost(model.calibrated_classifiers_[0].estimator)
    return model
