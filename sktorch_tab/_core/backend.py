"""What a kind of input decides in a fit: its encoder, its network and its defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._core.encoder import Encoder
from sktorch_tab._core.fallback import LinearModel
from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import Parameters, decided, is_auto
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._layers.members import MemberModule
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.callbacks.user import has_scheduler, needing_held_out
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet, has_native_bfloat16
from sktorch_tab._training.trainer import TrainingConfig, build_net, optimizer_default, train
from sktorch_tab._utils.rows import Inputs


@dataclass(frozen=True)
class TrainingRun:
    """All that a new net is made of, and the rows that it is to learn from and be judged on."""

    encoder: Any
    head: Head
    config: TrainingConfig
    arguments: dict[str, Any]
    seed: int  # Of the order of the batches.
    training: EncodedRows
    held: EncodedRows | None = None

    def net(self, module: type[MemberModule], arguments: dict[str, Any]) -> MemberNet:
        """Return a new net on the CPU, where the rows are that set it up. Training moves it."""
        return build_net(
            module, arguments, self.head, replace(self.config, device="cpu"), self.seed
        )


@dataclass(frozen=True)
class Trained:
    """A net, and what came of its training."""

    net: MemberNet
    config: TrainingConfig  # The one that was followed.
    best_epoch: int
    # How rows fare that were left out in turn or for a while, where the fit held none out.
    left_out: Predictions | None = None
    linear: LinearModel | None = None


class Backend(ABC):
    """Serves one call of `fit` or `partial_fit`, and reads nothing of `params` but parameters."""

    module: type[MemberModule]
    n_members = 1
    # A plain linear model is neither stretched nor floored, which would falsify its coefficients.
    is_linear = False

    def __init__(self, params: Parameters) -> None:
        self.params = params
        self.dtype = "float64" if params.precision == "float64" else "float32"

    def cv(self) -> Any:
        """Return how to hold rows out. Here, "auto" holds none out unless something needs them."""
        params = self.params
        is_needed = params.early_stopping is True or params.scoring is not None
        is_needed = is_needed or bool(needing_held_out(params.callbacks or ()))
        return None if is_auto(params.cv) and not is_needed else params.cv

    @abstractmethod
    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
        """Look at the rows before they are dealt to folds, and return what `find_duplicates` does."""

    def units(
        self, duplicates: np.ndarray | None, head: Head, targets: np.ndarray
    ) -> np.ndarray | None:
        """Return a number for each row, which those share that are held out together."""
        return duplicates

    def validation_groups(self, groups: np.ndarray) -> np.ndarray:
        """Return which rows are held out together where the user has passed `groups`."""
        return groups

    @abstractmethod
    def learn(
        self, rows: RawRows, cross_fitting: CrossFitting | None, forecasts: bool
    ) -> tuple[Encoder, Inputs]:
        """Return the encoder, and the inputs to train on."""

    @abstractmethod
    def arguments(self, encoder: Any, head: Head, rows: EncodedRows) -> dict[str, Any]:
        """Return the arguments that are particular to the module."""

    @abstractmethod
    def default_config(self, encoder: Any, n_rows: int) -> TrainingConfig:
        """Return what each "auto" stands for, given the explicit `batch_size` if there is one."""

    @abstractmethod
    def resolved(self, encoder: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return what the parameters of this input came to, given the module's arguments."""

    def run(
        self,
        encoder: Encoder,
        head: Head,
        config: TrainingConfig,
        rows: EncodedRows,
        rng: np.random.Generator,
    ) -> TrainingRun:
        """Return the job of a new net that learns from all `rows`."""
        module_seed, order_seed = rng.integers(2**62, size=2).tolist()
        arguments = {
            **self.arguments(encoder, head, rows),
            "n_outputs": head.n_outputs,
            "activation": self.params.activation,
            "dropout": config.dropout,
            "output_bias": head.baseline(rows.targets, rows.weights).tolist(),
            "seed": module_seed,
        }
        return TrainingRun(encoder, head, config, arguments, order_seed, rows)

    def build(self, run: TrainingRun) -> tuple[MemberNet, Mixer | None]:
        """Return a new net, and what weighs its recipes if it has several."""
        return run.net(self.module, run.arguments), None

    def train(self, run: TrainingRun, score: Callable[[np.ndarray], float] | None) -> Trained:
        """Build a net and train it."""
        net, mixer = self.build(run)
        best_epoch, _ = train(net, run.config, run.training, run.held, score=score, mixer=mixer)
        return Trained(net, run.config, best_epoch)

    def train_again(self, run: TrainingRun, known: MemberNet) -> MemberNet:
        """Return a net that learnt from all rows, given its twin that was validated on some."""
        net = run.net(known.module, run.arguments)
        net.module_.start_like(known.module_)
        train(net, run.config, run.training, None)
        return net

    def finish(self, net: MemberNet) -> None:
        """Take out of a trained net what it does not use."""
        return

    def make_room(self, net: MemberNet, encoder: Any) -> bool:
        """Fit `net` to a widened encoder, and return whether its weights changed for that."""
        return False

    def importances(
        self, model: Model, rows: EncodedRows, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return each column's importance, if the input has columns."""
        return None

    def completed(
        self, model: Model, rows: EncodedRows, held: EncodedRows | None, rng: np.random.Generator
    ) -> Model:
        """Return `model` with what it needs for rows beyond those of `fit`."""
        return model

    def config(self, encoder: Encoder, n_rows: int, device: str) -> TrainingConfig:
        """Return the default plan, with the explicit parameters in force."""
        params, config = self.params, self.default_config(encoder, n_rows)
        callbacks = params.callbacks or ()
        if not is_auto(params.optimizer):
            config = replace(
                config,
                optimizer=params.optimizer,
                learning_rate=optimizer_default(params.optimizer, "lr") or config.learning_rate,
                weight_decay=optimizer_default(params.optimizer, "weight_decay") or 0.0,
                smoothing=0.0,
                adapts=[name for name in config.adapts if name == "dropout"],
            )
        # L-BFGS takes differences of gradients, which bfloat16 leaves to rounding.
        is_fast = has_native_bfloat16(device) and params.optimizer is not torch.optim.LBFGS
        return replace(
            config,
            learning_rate=float(decided(params.learning_rate, config.learning_rate)),
            weight_decay=float(decided(params.weight_decay, config.weight_decay)),
            max_epochs=int(decided(params.max_epochs, config.max_epochs)),
            stretch=config.stretch if is_auto(params.max_epochs) else 1,
            dropout=float(decided(params.dropout, config.dropout)),
            adapts=[name for name in config.adapts if is_auto(getattr(params, name, "auto"))],
            schedule=decided(params.schedule, "constant" if has_scheduler(callbacks) else "cosine"),
            average_weights=params.average_weights,
            patience=params.patience if params.early_stopping else None,
            precision=decided(params.precision, config.precision if is_fast else "float32"),
            device=device,
            callbacks=callbacks,
            verbose=bool(params.verbose > 0),
        )

    def batches(self, n_rows: int, largest: int) -> tuple[int, int]:
        """Return the batch size and the number of batches. "auto" leaves no short last batch."""
        size = int(decided(self.params.batch_size, math.ceil(n_rows / math.ceil(n_rows / largest))))
        return min(size, n_rows), math.ceil(n_rows / size)
