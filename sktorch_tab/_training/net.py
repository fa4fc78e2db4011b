"""The skorch nets that train several members at once, and the devices that they run on."""

import warnings
from typing import Any, Self

import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import EarlyStopping
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from sktorch_tab._heads.head import Head
from sktorch_tab._training.loader import EncodedRows, Loader, WeightedBatch

PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32, "float64": torch.float64}
# The processor features that provide bfloat16 arithmetic, on x86 and on ARM.
_NATIVE_BFLOAT16 = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")


def choose_device(device: Any) -> str:
    """Return the device to train on. CUDA without a GPU gives the CPU and a warning."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError, TypeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'. Got {device!r}.")
    if chosen.type == "cuda" and not torch.cuda.is_available():
        warnings.warn(f"device={device!r}, but there is no GPU. Using the CPU.", stacklevel=2)
        return "cpu"
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={device!r}, but the GPUs are numbered 0 to {count - 1}.")
    return str(chosen)


def prediction_device(device: Any, trained_on: str) -> str:
    """Return the device to predict on, given the parameter `device` as it is now.

    "auto" means the device that trained. If this machine lacks the GPU, the CPU is used instead.
    """
    name = trained_on if device == "auto" else str(device)
    if not name.startswith("cuda") or not torch.cuda.is_available():
        return "cpu"
    return name if (torch.device(name).index or 0) < torch.cuda.device_count() else "cpu"


def has_native_bfloat16(device: str) -> bool:
    """Return whether bfloat16 is faster than float32 here. Emulated, it is much slower."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    # torch uses bfloat16 instructions only through oneDNN, which its builds for macOS lack.
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in _NATIVE_BFLOAT16)


class MemberLoss(nn.Module):
    """Maps outputs of shape (members, outputs, rows) and targets to losses: (members, rows)."""

    def __init__(self, head: Head, smoothing: float = 0.0) -> None:
        super().__init__()
        self.head = head
        self.smoothing = smoothing

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.head.losses(outputs, targets, self.smoothing if self.training else 0.0)


class StopTraining(Exception):
    """Raised by a callback to end the training early. `on_train_end` still runs."""


class _Deferred:
    """A loss on a GPU. skorch calls `item` after each batch, which would wait for the GPU."""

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
        self.progress = 0.0  # The fraction of the present training that is done.
        # What the user's callbacks must remember from one call of `partial_fit` to the next.
        self.callback_state: dict[str, Any] = {}
        self.device_cache: dict[int, Any] = {}  # The arrays that loaders have put on the device.

    @property
    def dtype(self) -> torch.dtype:
        """The number format of the weights. bfloat16 is used only inside a step, by autocast."""
        return torch.promote_types(PRECISIONS[self.precision], torch.float32)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle or a copy of the net.

        skorch reads the module with `torch.load`, which refuses it under `weights_only=True`.
        Turning that off adds no risk here, since any pickle can run code. Checkpoints keep it on.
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
        """Do nothing, since the estimator has checked the data already."""

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if not isinstance(dataset, EncodedRows):
            return super().get_iterator(dataset, training)
        size = self.batch_size if training else self.iterator_valid__batch_size
        rng = self.iterator_train__rng if training else None
        return Loader(dataset, size, self.device, self.dtype, rng, self.device_cache)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Self:
        """Train as skorch does, but re-raise Ctrl-C, where skorch returns a half-trained net."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y)
        except StopTraining:
            pass
        except KeyboardInterrupt:
            # skorch's `EarlyStopping` raises this too, and then it is not an error.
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
        # A sum over the sub-models and members gives each the gradient that it would have alone.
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
            return self.module_.sub_model_outputs(**batch.inputs, members=batch.members)
        with torch.autocast(batch[1].device.type, torch.bfloat16):
            return self.module_.sub_model_outputs(**batch.inputs, members=batch.members).float()

    def _losses(self, outputs: Tensor, batch: WeightedBatch) -> Tensor:
        """Return the loss of each sub-model, as a mean over its members and the rows."""
        losses = self.criterion_(outputs.flatten(0, 1), batch[1]).unflatten(0, outputs.shape[:2])
        return (losses if batch.weights is None else losses * batch.weights).mean((1, 2))

    def _step(self, losses: Tensor, outputs: Tensor) -> dict[str, Any]:
        loss = self.module_.mixed(losses)
        return {
            "loss": loss if loss.is_cpu else _Deferred(loss),
            "y_pred": self.module_.mixed(outputs).T,
            "sub_model_losses": losses,
            "sub_model_outputs": outputs,
        }


class ClassifierNet(MemberNet, NeuralNetClassifier):
    """A `NeuralNetClassifier` whose classes are 0, 1 and so on."""


class RegressorNet(MemberNet, NeuralNetRegressor):
    """A `NeuralNetRegressor` that learns the scaled target."""
