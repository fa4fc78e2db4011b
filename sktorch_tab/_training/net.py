"""The skorch nets, adapted through skorch's own hooks to train several members at once."""

from typing import Any, Self

import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import EarlyStopping
from skorch.utils import TeeGenerator
from torch import Tensor

from sktorch_tab._training.batches import EncodedRows, Loader, WeightedBatch
from sktorch_tab._training.devices import PRECISIONS


class StopTraining(Exception):
    """Raised by a callback to end the training in good order."""


class _Deferred:
    """A loss whose `item` stays on the GPU, so that skorch's record of it does not wait."""

    def __init__(self, loss: Tensor) -> None:
        self.loss = loss

    def item(self) -> Tensor:
        return self.loss

    def __float__(self) -> float:
        return float(self.loss)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loss, name)


class MemberNet(NeuralNet):
    """A net that trains on two `EncodedRows`: those to learn from, and those held out or None."""

    def __init__(self, *args: Any, precision: str = "float32", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.precision = precision
        self.progress = 0.0  # The share of the present training that is done.
        # What the user's callbacks must remember from one call of `partial_fit` to the next.
        self.carried: dict[str, Any] = {}
        self.resident: dict[int, Any] = {}  # What the loaders of a training have on the device.

    @property
    def dtype(self) -> torch.dtype:
        """The number format of the weights. bfloat16 serves only inside a step."""
        return torch.promote_types(PRECISIONS[self.precision], torch.float32)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle or a copy, whose nested tensors torch refuses with `weights_only`.

        A pickle can run code in any case. Checkpoints are still read with skorch's safe default.
        """
        super().__setstate__(state | {"torch_load_kwargs": {"weights_only": False}})
        self.torch_load_kwargs = state["torch_load_kwargs"]

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_module(self) -> Self:
        super().initialize_module()
        self.module_.to(self.dtype)
        return self

    def check_data(self, X: Any, y: Any) -> None:
        """The estimator has checked it."""

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if not isinstance(dataset, EncodedRows):
            return super().get_iterator(dataset, training)
        size = self.batch_size if training else self.iterator_valid__batch_size
        rng = self.iterator_train__rng if training else None
        return Loader(dataset, size, self.device, self.dtype, rng, self.resident)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Self:
        """Train as skorch does, but let Ctrl-C through."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y)
        except StopTraining:
            pass
        except KeyboardInterrupt:
            stoppers = [cb for _, cb in self.callbacks_ if isinstance(cb, EarlyStopping)]
            if not any(stopper.misses_ >= stopper.patience for stopper in stoppers):
                raise
        self.notify("on_train_end", X=X, y=y)
        return self

    def train_step(self, batch: WeightedBatch, **fit_params: Any) -> dict[str, Any]:
        """Step as skorch does, but without `zero_grad`, which goes through torch's compiler."""
        steps = []

        def closure() -> Any:
            for group in self.optimizer_.param_groups:
                for weight in group["params"]:
                    weight.grad = None
            steps.append(self.train_step_single(batch))
            weights = TeeGenerator(self.get_all_learnable_params())
            self.notify("on_grad_computed", named_parameters=weights, batch=batch, training=True)
            return steps[-1]["loss"]

        self.optimizer_.step(closure)
        return steps[0]

    def train_step_single(self, batch: WeightedBatch, **fit_params: Any) -> dict[str, Any]:
        outputs = batch.with_offsets(self._outputs(batch, training=True))
        losses = self._losses(outputs, batch)
        # Summed over the recipes and the members, so that each learns as it would alone.
        (losses.sum() * outputs.shape[1]).backward()
        return self._step(losses.detach(), outputs.detach().mean(1))

    def validation_step(self, batch: WeightedBatch, **fit_params: Any) -> dict[str, Any]:
        with torch.no_grad():
            outputs = batch.with_offsets(self._outputs(batch, training=False).mean(1, keepdim=True))
            return self._step(self._losses(outputs, batch), outputs[:, 0])

    def evaluation_step(self, batch: Any, training: bool = False) -> Any:
        if isinstance(batch, WeightedBatch):
            return self.validation_step(batch)["y_pred"]
        return super().evaluation_step(batch, training)

    def _outputs(self, batch: WeightedBatch, training: bool) -> Tensor:
        if self.module_.training != training or self.criterion_.training != training:
            self.module_.train(training)
            self.criterion_.train(training)
        if self.precision != "bfloat16":
            return self.module_.recipe_outputs(**batch.inputs, members=batch.members)
        with torch.autocast(batch[1].device.type, torch.bfloat16):
            return self.module_.recipe_outputs(**batch.inputs, members=batch.members).float()

    def _losses(self, outputs: Tensor, batch: WeightedBatch) -> Tensor:
        """Return the loss of each recipe."""
        losses = self.criterion_(outputs.flatten(0, 1), batch[1]).unflatten(0, outputs.shape[:2])
        return (losses if batch.weights is None else losses * batch.weights).mean((1, 2))

    def _step(self, losses: Tensor, outputs: Tensor) -> dict[str, Any]:
        loss = self.module_.mixed(losses)
        return {
            "loss": loss if loss.is_cpu else _Deferred(loss),
            "y_pred": self.module_.mixed(outputs).T,
            "recipe_losses": losses,
            "recipe_outputs": outputs,
        }


class ClassifierNet(MemberNet, NeuralNetClassifier):
    """A `NeuralNetClassifier` whose classes are 0, 1 and so on."""


class RegressorNet(MemberNet, NeuralNetRegressor):
    """A `NeuralNetRegressor` that learns the scaled target."""
