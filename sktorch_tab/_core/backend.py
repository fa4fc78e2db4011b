"""What a kind of data decides in a fit: its encoder, its network and its training defaults.

A backend keeps nothing but the estimator's parameters. Each method takes the values that earlier
ones returned, so `Fit` alone knows the order of the steps.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from sktorch_tab._core.fallback import LinearModel
from sktorch_tab._core.model import Encoder, Model
from sktorch_tab._core.parameters import Parameters, decided, is_auto
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.callbacks.schedule import regularization_reached
from sktorch_tab._training.callbacks.user import has_scheduler, needing_held_out
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet, has_native_bfloat16
from sktorch_tab._training.trainer import (
    TrainingConfig,
    build_net,
    config_of,
    optimizer_default,
    train,
)


@dataclass(frozen=True)
class Inspection:
    """What is known of the rows before they are split. Both arrays have a number for each row."""

    duplicates: np.ndarray | None  # Rows with the same number count as one observation.
    validation_groups: np.ndarray | None  # Rows with the same number are held out together.


@dataclass(frozen=True)
class TrainingData:
    """The fitted encoder, and all the rows as it encodes them."""

    encoder: Any
    rows: EncodedRows
    validation_groups: np.ndarray | None = None
    resolved: dict[str, Any] = field(default_factory=dict)  # What the encoding made of each "auto".


@dataclass(frozen=True)
class Trained:
    """A net, and what came of its training."""

    net: MemberNet
    config: TrainingConfig  # The one that was followed.
    best_epoch: int
    network: NetworkConfig  # As it trained, before any sub-model was removed.
    regularization: dict[str, float]  # The dropout and the weight decay at the end.
    # Predictions for rows that were left out in turn or for a while, where `cv` held none out.
    left_out: Predictions | None = None
    linear: LinearModel | None = None

    @classmethod
    def of(cls, net: MemberNet, config: TrainingConfig, best_epoch: int) -> Self:
        """Record the state of a net whose training has just ended."""
        return cls(net, config, best_epoch, config_of(net), regularization_reached(net))


@dataclass(frozen=True)
class TrainingRun:
    """One step, "train this network on these rows", for fits, refits and forecasts alike."""

    network: NetworkConfig
    head: Head
    config: TrainingConfig
    seed: int  # Of the order of the batches.
    training: EncodedRows
    held_out: EncodedRows | None = None
    score: Callable[[np.ndarray], float] | None = None  # Of the outputs for `held_out`.

    def new_net(self, network: NetworkConfig | None = None) -> MemberNet:
        """Return an untrained net on the CPU, where closed-form solutions are found."""
        config = replace(self.config, device="cpu")
        return build_net(network or self.network, self.head, config, self.seed)

    def train(self, net: MemberNet | None = None, mixer: Mixer | None = None) -> Trained:
        """Train a new net, or one from `new_net` that was prepared in some way."""
        net = net or self.new_net()
        rows = self.training, self.held_out
        best_epoch, _ = train(net, self.config, *rows, score=self.score, mixer=mixer)
        return Trained.of(net, self.config, best_epoch)


class Backend(ABC):
    """Tables, sequences and images each have one."""

    model_class: type[Model] = Model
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
    def inspect(self, rows: RawRows, head: Head, targets: np.ndarray, is_chunk: bool) -> Inspection:
        """Find which rows belong together. `is_chunk` says that they came to `partial_fit`."""

    @abstractmethod
    def encode(
        self,
        inspection: Any,
        rows: RawRows,
        head: Head,
        targets: np.ndarray,
        *,
        folds: np.ndarray | None,
        extrapolates: bool,
    ) -> TrainingData:
        """Fit the encoder.

        `folds` are those by which a target encoding may be cross-fitted, if that is safe.
        `extrapolates` says that the rows to be predicted come after these in time.
        """

    @abstractmethod
    def network(
        self, data: Any, head: Head, config: TrainingConfig, **shared: Any
    ) -> NetworkConfig:
        """Return the network for `data`, with the `shared` arguments that every module takes."""

    @abstractmethod
    def default_config(self, encoder: Any, n_rows: int) -> TrainingConfig:
        """Return what each "auto" stands for, given the explicit `batch_size` if there is one."""

    @abstractmethod
    def resolved(self, encoder: Any, network: NetworkConfig) -> dict[str, Any]:
        """Return what the network made of each "auto"."""

    def new_run(
        self, data: TrainingData, head: Head, config: TrainingConfig, rng: np.random.Generator
    ) -> TrainingRun:
        """Return the run of a new network on all the rows."""
        weight_seed, order_seed = rng.integers(2**62, size=2).tolist()
        network = self.network(
            data,
            head,
            config,
            n_outputs=head.n_outputs,
            activation=self.params.activation,
            dropout=config.dropout,
            output_bias=head.baseline(data.rows.targets, data.rows.weights).tolist(),
            seed=weight_seed,
        )
        return TrainingRun(network, head, config, order_seed, data.rows)

    def train(self, data: Any, run: TrainingRun) -> Trained:
        """Train as `fit` does."""
        return run.train()

    def first_net(self, data: Any, run: TrainingRun) -> MemberNet:
        """Return the net that the first call of `partial_fit` trains."""
        return run.new_net()

    def refit(self, data: Any, run: TrainingRun, validated: MemberNet) -> MemberNet:
        """Return a net like `validated`, but trained on all the rows."""
        net = run.new_net()
        net.module_.start_like(validated.module_)
        return run.train(net).net

    def complete(
        self,
        data: Any,
        model: Any,
        validated: Model,
        rows: EncodedRows,
        out_of_fold: EncodedRows | None,
        rng: np.random.Generator,
    ) -> Model:
        """Return `model` with whatever else this kind of data learns in a fit.

        `validated` is the model before any refit, and `rows` are those that it held out, or else
        its training rows. `out_of_fold` are the training rows that `model` itself held out.
        """
        return model

    def widen(self, net: MemberNet, encoder: Any) -> bool:
        """Adapt `net` to a widened encoder, and return whether its weights changed for that."""
        return False

    def after_chunk(
        self, model: Any, X: Any, rows: EncodedRows, config: TrainingConfig, factor: Any, shift: Any
    ) -> Model:
        """Return `model` up to date with a chunk that its net learnt after being rescaled."""
        return model

    def config(self, encoder: Encoder, n_rows: int, device: str) -> TrainingConfig:
        """Return the default config, with the explicit parameters in force."""
        params = self.params
        config = self.default_config(encoder, n_rows)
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
        # L-BFGS takes differences of gradients, for which bfloat16 has too few digits.
        may_round = has_native_bfloat16(device) and params.optimizer is not torch.optim.LBFGS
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
            precision=decided(params.precision, config.precision if may_round else "float32"),
            device=device,
            callbacks=callbacks,
            verbose=bool(params.verbose > 0),
        )

    def batches(self, n_rows: int, largest: int) -> tuple[int, int]:
        """Return the batch size and the number of batches. "auto" leaves no short last batch."""
        size = int(decided(self.params.batch_size, math.ceil(n_rows / math.ceil(n_rows / largest))))
        return min(size, n_rows), math.ceil(n_rows / size)
