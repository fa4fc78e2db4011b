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
from sktorch_tab._inputs.rows import values_per_row
from sktorch_tab._training.averaging import WeightAverage
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.devices import PRECISIONS
from sktorch_tab._training.losses import MemberLoss
from sktorch_tab._training.measuring import Measure, Progress, diverged
from sktorch_tab._training.mixing import Mixer
from sktorch_tab._training.net import ClassifierNet, MemberNet, RegressorNet
from sktorch_tab._training.observing import Observer
from sktorch_tab._training.optimizer import AutoOptimizer
from sktorch_tab._training.regularization import Regularize
from sktorch_tab._training.schedule import CosineSchedule, EndOfSchedule
from sktorch_tab._training.stopping import KeepBest, Patience
from sktorch_tab._training.user_callbacks import arranged, restored_epoch, restores_best
from sktorch_tab.nn._members import MemberModule

_VALIDATION_VALUES = 2**17
_MAX_VALIDATION_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class Plan:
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
    warm_up: float = 0.0
    average_weights: bool = True
    patience: int | None = None  # None never stops early.
    precision: str = "float32"
    device: str = "cpu"
    callbacks: Sequence[Any] = ()
    observer: Observer | None = None
    verbose: bool = False

    def in_words(self) -> dict[str, Any]:
        """Return the estimator's parameters that this plan decides, as plain values."""
        names = ("batch_size", "device", "learning_rate", "max_epochs", "precision")
        return {
            **{name: getattr(self, name) for name in names},
            "schedule": self.schedule or "constant",
            "optimizer": "Muon and AdamW" if self.optimizer == "auto" else self.optimizer.__name__,
        }


def with_defaults(module: type[MemberModule], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return all the arguments of `module`, so that a stored network depends on no default."""
    complete = inspect.signature(module).bind(**arguments)
    complete.apply_defaults()
    return dict(complete.arguments)


def build_net(
    module: type[MemberModule], arguments: dict[str, Any], head: Head, plan: Plan, seed: int
) -> MemberNet:
    """Return an initialised net around `module(**arguments)`."""
    net_class: Any = RegressorNet
    if head.is_classifier:
        classes = np.arange(head.n_outputs)
        net_class = partial(ClassifierNet, classes=classes, predict_nonlinearity=head.read_out)
    return net_class(
        module,
        **{f"module__{name}": value for name, value in with_defaults(module, arguments).items()},
        criterion=MemberLoss(head, plan.smoothing),
        **_optimizer_arguments(plan, module.optimizer_groups(arguments)),
        train_split=None,
        iterator_train__rng=np.random.default_rng(seed),
        precision=plan.precision,
        device=plan.device,
        verbose=plan.verbose,
    ).initialize()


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


def snapshot_of(net: MemberNet, head: Head, plan: Plan) -> MemberNet:
    """Return a net on the CPU with the weights that `net` has in the middle of its training."""
    arguments = net.get_params_for("module")
    twin = build_net(net.module, arguments, head, replace(plan, device="cpu"), arguments["seed"])
    twin.module_.eval().load_state_dict(net.module_.state_dict())
    return twin


def train(
    net: MemberNet,
    plan: Plan,
    rows: EncodedRows,
    held_out: EncodedRows | None,
    *,
    score: Callable[[np.ndarray], float] | None = None,
    average: Callback | None = None,
    mixer: Mixer | None = None,
) -> tuple[int, Callback | None]:
    """Train `net`, and leave it on the CPU.

    Return the epoch that was kept, and the weight average for a later call to carry on.
    """
    stretch = plan.stretch if plan.schedule == "cosine" and plan.patience and held_out else 1
    net.batch_size, net.max_epochs = (
        plan.batch_size,
        math.ceil(plan.max_epochs * stretch) + (stretch > 1),
    )
    fitting = _VALIDATION_VALUES // values_per_row(rows.inputs)
    net.iterator_valid__batch_size = min(max(fitting, 32), _MAX_VALIDATION_BATCH)
    loaders, theirs = arranged(plan.callbacks, net)
    measure = Measure(score, mixer)
    first: list[Any] = [measure]
    last: list[Any] = [Progress()] if plan.verbose else []
    if plan.schedule == "cosine":
        n_steps = plan.max_epochs * math.ceil(len(rows) / plan.batch_size)
        first.append(CosineSchedule(n_steps, plan.warm_up, stretch))
        last += [EndOfSchedule()] if stretch > 1 else []
    if plan.adapts:
        # A single holdout that is not to stop the training has no other say in it either.
        heeds_held_out = bool(plan.patience) or rows.trains is not None
        first.append(
            Regularize(
                measure, "dropout" in plan.adapts, "weight_decay" in plan.adapts, heeds_held_out
            )
        )
    keeper = None
    if plan.patience and held_out:
        monitor = "valid_score" if score else "valid_loss"
        # Before the user's, so that those find the kept weights when the training ends.
        keeper = None if restores_best(theirs) else KeepBest(monitor)
        first += [keeper] if keeper else []
        last.append(Patience(monitor, plan.patience))
    # Before the user's, which may end the training and so leave its last epoch open.
    first += [plan.observer] if plan.observer else []
    net.callbacks = [*loaders, Settings(plan), *first, *theirs, *last]
    net.initialize_callbacks()
    average = (average or WeightAverage().initialize()) if plan.average_weights else None
    if average:
        net.callbacks_.insert(len(loaders), ("average", average))
    try:
        _move(net, plan.device)
        net.partial_fit((rows, held_out))
        kept = restored_epoch(theirs, net) or (keeper.epoch_ if keeper else len(net.history))
    finally:
        # What stays must open without a GPU, and hold nothing that grows with the rows.
        move_to_cpu(net)
        net.module_.eval().zero_grad()
        net.module_.active = list(range(len(net.module_.recipes)))
        net.callbacks, net.callbacks_, net.resident = None, [], {}
        for epoch in net.history[-net.max_epochs :]:
            epoch["batches"] = []
    if not all(weight.isfinite().all() for weight in net.module_.parameters()):
        raise diverged(len(net.history))
    return kept, average


class Settings(Callback):
    """Put a plan's rate, decay and dropout in force, also over those of a loaded checkpoint."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        plan = self.plan
        for group in net.optimizer_.param_groups:
            group["lr"] = group["initial_lr"] = plan.learning_rate
            if "weight_decay" in group and "weight_decay" not in plan.adapts:
                group["weight_decay"] = plan.weight_decay
        if "dropout" not in plan.adapts:
            for recipe in net.module_.recipes:
                recipe.set_dropout(plan.dropout)
        net.progress = 0.0

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        net.progress += 1 / self.plan.max_epochs


def optimizer_default(optimizer: Any, name: str) -> float | None:
    """Return what a `torch.optim` class takes for an argument that it is not given."""
    parameter = inspect.signature(optimizer).parameters.get(name)
    return None if parameter is None or parameter.default is parameter.empty else parameter.default


def _optimizer_arguments(plan: Plan, groups: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    if plan.optimizer == "auto":
        return {
            "optimizer": AutoOptimizer,
            "lr": plan.learning_rate,
            "optimizer__weight_decay": plan.weight_decay,
            "optimizer__dtype": PRECISIONS[plan.precision],
            "optimizer__param_groups": groups,
        }
    arguments = {"optimizer": plan.optimizer, "lr": plan.learning_rate}
    accepted = inspect.signature(plan.optimizer).parameters
    if "weight_decay" in accepted:
        arguments["optimizer__weight_decay"] = plan.weight_decay
    elif plan.weight_decay:
        raise ValueError(f"{plan.optimizer!r} takes no weight_decay. Leave it at 'auto'.")
    if plan.optimizer in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        arguments["optimizer__fused"] = True
    return arguments


def move_to_cpu(net: MemberNet) -> None:
    """Leave `net` so that it opens without a GPU."""
    _move(net, "cpu")


def _move(net: MemberNet, device: str) -> None:
    if str(net.device) != device:
        net.device = device
        net.module_.to(device)
        # Loading a state puts each of its tensors where its weight now is.
        net.optimizer_.load_state_dict(net.optimizer_.state_dict())
