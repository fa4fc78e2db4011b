"""The one training path: from a module's arguments and encoded rows to a trained skorch net."""

import inspect
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from sktorch_tab._heads.head import Head
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._training.callbacks.averaging import WeightAverage
from sktorch_tab._training.callbacks.measuring import Measure, MeasureSubModels, Progress, diverged
from sktorch_tab._training.callbacks.mixing import Mixer, Reweight
from sktorch_tab._training.callbacks.schedule import (
    CosineSchedule,
    EndOfSchedule,
    KeepBest,
    Patience,
    Regularize,
)
from sktorch_tab._training.callbacks.user import Observer, arranged, restored_epoch, restores_best
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import PRECISIONS, ClassifierNet, MemberLoss, MemberNet, RegressorNet
from sktorch_tab._training.optimizer import AutoOptimizer
from sktorch_tab._utils.rows import values_per_row

_VALIDATION_VALUES = 2**17
_MAX_VALIDATION_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """How to train, with every "auto" decided."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    max_epochs: int
    stretch: float = 1.0  # By up to this factor the epochs grow while the held-out loss falls.
    optimizer: Any = "auto"
    smoothing: float = 0.0
    dropout: float = 0.0
    adapts: Sequence[str] = ()  # Which of "dropout", "weight_decay" and "gate" follow the losses.
    schedule: str | None = "cosine"
    warm_up: float = 0.1  # The share of the updates over which the rate rises.
    average_weights: bool = True
    patience: int | None = None  # None never stops early.
    precision: str = "float32"
    device: str = "cpu"
    callbacks: Sequence[Any] = ()
    observer: Observer | None = None
    verbose: bool = False

    def in_words(self) -> dict[str, Any]:
        """Return the estimator's parameters that this config decides, as plain values."""
        names = ("batch_size", "device", "learning_rate", "max_epochs", "precision")
        return {
            **{name: getattr(self, name) for name in names},
            "schedule": self.schedule or "constant",
            "optimizer": "Muon and AdamW" if self.optimizer == "auto" else self.optimizer.__name__,
        }


def build_net(network: NetworkConfig, head: Head, config: TrainingConfig, seed: int) -> MemberNet:
    """Return an initialised net, whose batches are shuffled by `seed`."""
    net_class: Any = RegressorNet
    if head.is_classifier:
        classes = np.arange(head.n_outputs)
        net_class = partial(ClassifierNet, classes=classes, predict_nonlinearity=head.read_out)
    return net_class(
        network.module,
        **{f"module__{name}": value for name, value in network.arguments.items()},
        criterion=MemberLoss(head, config.smoothing),
        **_optimizer_arguments(config, network.module.optimizer_groups(network.arguments)),
        train_split=None,
        iterator_train__rng=np.random.default_rng(seed),
        precision=config.precision,
        device=config.device,
        verbose=config.verbose,
    ).initialize()


def config_of(net: MemberNet) -> NetworkConfig:
    """Return what the module of `net` was built from."""
    return NetworkConfig(net.module, net.get_params_for("module"))


def rebuild(net: MemberNet, **arguments: Any) -> None:
    """Give `net` a new module, with these arguments changed, and a new optimizer."""
    verbose, net.verbose = net.verbose, 0
    net.set_params(**{f"module__{name}": value for name, value in arguments.items()})
    net.verbose = verbose
    net.module_.eval()


def copied(net: MemberNet) -> MemberNet:
    """Return a net that trains on from `net`, and leaves that as it is."""
    twin = deepcopy(net)
    # A copy of an optimizer has its state, but not all else that its constructor set, as in L-BFGS.
    state = twin.optimizer_.state_dict()
    twin.initialize_optimizer().optimizer_.load_state_dict(state)
    return twin


def snapshot_of(net: MemberNet, head: Head, config: TrainingConfig) -> MemberNet:
    """Return a net on the CPU with the weights that `net` has in the middle of its training."""
    twin = build_net(config_of(net), head, replace(config, device="cpu"), net.module__seed)
    twin.module_.eval().load_state_dict(net.module_.state_dict())
    return twin


def train(
    net: MemberNet,
    config: TrainingConfig,
    rows: EncodedRows,
    held_out: EncodedRows | None,
    *,
    score: Callable[[np.ndarray], float] | None = None,
    average: Callback | None = None,
    mixer: Mixer | None = None,
) -> tuple[int, Callback | None]:
    """Train `net`, and leave it on the CPU.

    Return the epoch that was kept, and the weight average for a later call to continue.
    """
    stops_early = bool(config.patience and held_out)
    stretch = config.stretch if stops_early and config.schedule == "cosine" else 1
    net.batch_size = config.batch_size
    # A stretched schedule ends the training itself. A spare epoch makes sure that it gets to.
    net.max_epochs = math.ceil(config.max_epochs * stretch) + (stretch > 1)
    n_fitting = _VALIDATION_VALUES // values_per_row(rows.inputs)
    net.iterator_valid__batch_size = min(max(n_fitting, 32), _MAX_VALIDATION_BATCH)

    loaders, theirs = arranged(config.callbacks, net)
    sub_models = MeasureSubModels()
    # The user's callbacks run between these two lists. So they see each epoch's metrics and, at
    # the end, the restored weights. They also see the last epoch before it stops the training.
    first: list[Any] = [Settings(config), sub_models]
    last: list[Any] = [Progress()] if config.verbose else []
    if mixer and held_out:
        first.append(Reweight(sub_models, mixer))
    first.append(Measure(sub_models, score, mixer.combine if mixer else None))
    if config.schedule == "cosine":
        n_steps = config.max_epochs * math.ceil(len(rows) / config.batch_size)
        first.append(CosineSchedule(n_steps, config.warm_up, stretch))
    if stretch > 1:
        last.append(EndOfSchedule())
    if config.adapts:
        regularize = Regularize(
            sub_models,
            sets_dropout="dropout" in config.adapts,
            sets_decay="weight_decay" in config.adapts,
            # With early stopping off, a single holdout must not influence the training at all.
            uses_held_out=bool(config.patience) or rows.trains is not None,
        )
        first.append(regularize)
    keeper = None
    if config.patience and held_out:
        monitor = "valid_score" if score else "valid_loss"
        last.append(Patience(monitor, config.patience))
        if not restores_best(theirs):
            keeper = KeepBest(monitor)
            first.append(keeper)
    if config.observer:
        first.append(config.observer)
    net.callbacks = [*loaders, *first, *theirs, *last]
    net.initialize_callbacks()
    average = (average or WeightAverage().initialize()) if config.average_weights else None
    if average:  # It is inserted afterwards, because initialising it would reset the average.
        net.callbacks_.insert(len(loaders), ("average", average))

    try:
        _move(net, config.device)
        net.partial_fit((rows, held_out))
        kept = restored_epoch(theirs, net) or (keeper.epoch_ if keeper else len(net.history))
    finally:
        # A pickle of the net must load without a GPU, and its size must not grow with the rows.
        move_to_cpu(net)
        net.module_.eval().zero_grad()
        net.module_.active = list(range(len(net.module_.sub_models)))
        net.callbacks = None
        net.callbacks_ = []
        net.device_cache = {}
        for epoch in net.history[-net.max_epochs :]:
            epoch["batches"] = []
    if not all(weight.isfinite().all() for weight in net.module_.parameters()):
        raise diverged(len(net.history))
    return kept, average


@dataclass(eq=False)
class Settings(Callback):
    """Apply the config's rate, decay and dropout, overriding those of a loaded checkpoint."""

    config: TrainingConfig

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        config = self.config
        for group in net.optimizer_.param_groups:
            group["lr"] = group["initial_lr"] = config.learning_rate
            if "weight_decay" in group and "weight_decay" not in config.adapts:
                group["weight_decay"] = config.weight_decay
        if "dropout" not in config.adapts:
            for sub_model in net.module_.sub_models:
                sub_model.set_dropout(config.dropout)
        net.progress = 0.0

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        net.progress += 1 / self.config.max_epochs


def optimizer_default(optimizer: Any, name: str) -> float | None:
    """Return the default of an argument of a `torch.optim` class, or None if it has none."""
    parameter = inspect.signature(optimizer).parameters.get(name)
    return None if parameter is None or parameter.default is parameter.empty else parameter.default


def _optimizer_arguments(
    config: TrainingConfig, groups: list[tuple[str, dict[str, Any]]]
) -> dict[str, Any]:
    if config.optimizer == "auto":
        return {
            "optimizer": AutoOptimizer,
            "lr": config.learning_rate,
            "optimizer__weight_decay": config.weight_decay,
            "optimizer__dtype": PRECISIONS[config.precision],
            "optimizer__param_groups": groups,
        }
    arguments = {"optimizer": config.optimizer, "lr": config.learning_rate}
    accepted = inspect.signature(config.optimizer).parameters
    if "weight_decay" in accepted:
        arguments["optimizer__weight_decay"] = config.weight_decay
    elif config.weight_decay:
        raise ValueError(f"{config.optimizer!r} takes no weight_decay. Leave it at 'auto'.")
    if config.optimizer in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        arguments["optimizer__fused"] = True
    return arguments


def move_to_cpu(net: MemberNet) -> None:
    """Move the weights and the optimizer's state to the CPU."""
    _move(net, "cpu")


def _move(net: MemberNet, device: str) -> None:
    if str(net.device) != device:
        net.device = device
        net.module_.to(device)
        # An optimizer has no `to`, but loading a state moves each tensor to its weight's device.
        net.optimizer_.load_state_dict(net.optimizer_.state_dict())
