"""A plot of the losses and scores of each epoch."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

_PANELS = {"loss": "Loss", "acc": "Accuracy", "score": "Score"}
_CURVES = {"train": ("Training", "C0"), "valid": ("Validation", "C1")}
_LOG_SCALE_RANGE = 20


class TrainingCurveDisplay:
    """The learning curves of a fitted estimator. It needs the extra `plot`.

    Parameters
    ----------
    history : DataFrame
        An estimator's `history_`.
    best_epoch : int, default=None
        An epoch to mark.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
    ax_ : ndarray of matplotlib.axes.Axes
        One panel for the loss, and one each for accuracy and score where they were recorded.
    lines_ : dict of matplotlib.lines.Line2D
        The line of each column of `history` that was drawn.
    """

    def __init__(self, history: pd.DataFrame, *, best_epoch: int | None = None) -> None:
        self.history = history
        self.best_epoch = best_epoch

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the curves of an estimator, also inside a pipeline, a search or a wrapper."""
        check_is_fitted(estimator)
        model = _innermost(estimator)
        if not hasattr(model, "history_"):
            raise TypeError(f"{type(model).__name__} has no history_ to plot.")
        return cls(model.history_, best_epoch=model.best_epoch_).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on a new figure, or on `ax`: one Axes for the loss, or several for more panels."""
        import matplotlib.pyplot as plt
        from matplotlib.ticker import MaxNLocator

        panels = [p for p in _PANELS if any(f"{rows}_{p}" in self.history for rows in _CURVES)]
        if ax is None:
            _, ax = plt.subplots(1, len(panels), figsize=(5 * len(panels), 4), layout="constrained")
        self.ax_ = np.ravel(ax)
        self.figure_ = self.ax_[0].figure
        self.lines_: dict[str, Any] = {}
        for axes, panel in zip(self.ax_, panels, strict=False):
            self._draw(axes, panel)
            axes.set(xlabel="Epoch", ylabel=_PANELS[panel])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.legend()
        return self

    def _draw(self, axes: Any, panel: str) -> None:
        epochs = self.history["epoch"]
        for rows, (label, color) in _CURVES.items():
            if (name := f"{rows}_{panel}") in self.history:
                values = self.history[name]
                marker = "." if len(epochs) <= 30 else None
                (self.lines_[name],) = axes.plot(epochs, values, color, label=label, marker=marker)
                if panel == "loss" and values.max() > _LOG_SCALE_RANGE * values.min() > 0:
                    axes.set_yscale("log")
        if self.best_epoch is not None and self.best_epoch < epochs.max():
            axes.axvline(self.best_epoch, color="0.5", linestyle=":", label="Kept")


def _innermost(model: Any) -> Any:
    """Return the fitted estimator in a search, a pipeline or a wrapper of one estimator."""
    if isinstance(model, Pipeline):
        return _innermost(model[-1])
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if hasattr(model, name):
            return _innermost(getattr(model, name))
    if hasattr(model, "calibrated_classifiers_"):
        return _innermost(model.calibrated_classifiers_[0].estimator)
    return model
