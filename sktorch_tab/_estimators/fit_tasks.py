"""What scikit-learn's callbacks see of a fit: one task, with a subtask for each epoch."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config

from sktorch_tab._estimators.model import Model


class FitTasks:
    """Calls the hooks of an estimator's callbacks during one call of `fit` or `partial_fit`."""

    def __init__(self, estimator: Any, method: str, X: Any, y: Any, **metadata: Any) -> None:
        self.estimator = estimator
        self.method = method
        self.data = {"estimator": estimator, "X": X, "y": y}
        self.metadata = {name: value for name, value in metadata.items() if value is not None}

    def begin(self, max_epochs: int) -> None:
        """Start the root task, once it is known how long the training can be."""
        self.root = self.estimator._init_callback_context(self.method, max_subtasks=max_epochs)
        self.at_begin = self.at_end = self.metadata
        if get_config()["enable_metadata_routing"]:
            router = self.estimator.get_metadata_routing()
            routed = router.route_params(caller=self.method, params=self.metadata).callback
            self.at_begin = routed.on_fit_task_begin
            self.at_end = routed.on_fit_task_end
        self.root.call_on_fit_task_begin(**self.data, metadata=self.at_begin)

    def begin_epoch(self) -> None:
        """Start a subtask."""
        self.epoch = self.root.subcontext("epoch")
        self.epoch.call_on_fit_task_begin(**self.data, metadata=self.at_begin)

    def end_epoch(self, model: Callable[[], Model]) -> bool:
        """Return whether a callback ends the training. `model` runs only if one wants it."""
        return self.epoch.call_on_fit_task_end(
            **self.data,
            metadata=self.at_end,
            reconstruction_attributes=lambda: {"_model": model()},
        )

    def end(self) -> None:
        """End the root task, with the estimator as it is now."""
        self.root.call_on_fit_task_end(
            **self.data, metadata=self.at_end, reconstruction_attributes={}
        )
