"""Adapters for the user's callbacks, since a fit may train twice or in several calls."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    LoadInitState,
    LRScheduler,
    TrainEndCheckpoint,
)
from skorch.callbacks.scoring import ScoringBase
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sktorch_tab._training.net import MemberNet, StopTraining


def is_callback(value: Any, kind: Any = Callback) -> bool:
    """Return whether `value` is a skorch callback of this kind, or a pair (name, callback)."""
    return isinstance(_unnamed(value), kind)


def has_scheduler(callbacks: Sequence[Any]) -> bool:
    """Return whether one of the callbacks sets the learning rate."""
    return any(is_callback(callback, LRScheduler) for callback in callbacks)


def restores_best(callbacks: Sequence[Any]) -> bool:
    """Return whether one of the callbacks chooses the epoch to keep."""
    return any(getattr(_unnamed(callback), "load_best", False) for callback in callbacks)


def uses_checkpoints(callbacks: Sequence[Any]) -> bool:
    """Return whether one of the callbacks writes the weights to a file, or reads them."""
    kinds = Checkpoint | TrainEndCheckpoint | LoadInitState
    return any(is_callback(callback, kinds) for callback in callbacks)


def restored_epoch(callbacks: Sequence[Any], net: Any) -> int | None:
    """Return the epoch whose weights one of the callbacks restored, if any did."""
    choosers = [_unnamed(callback) for callback in callbacks if restores_best([callback])]
    # `Checkpoint` has no `best_epoch_`, but it restores the history too, so its length tells.
    return getattr(choosers[-1], "best_epoch_", len(net.history)) if choosers else None


def needing_held_out(callbacks: Sequence[Any]) -> list[str]:
    """Return the names of the classes of those callbacks that watch the held-out rows."""
    return [type(_unnamed(c)).__name__ for c in callbacks if _watches_held_out(c, callbacks)]


def without_held_out(callbacks: Sequence[Any], rates: Sequence[float] = ()) -> list[Any]:
    """Return the callbacks for a training that holds nothing out and keeps its last epoch.

    `rates` has each epoch's learning rate in the first training, which did hold rows out.
    """
    adapted = []
    for callback in callbacks:
        if not _watches_held_out(callback, callbacks):
            adapted.append(callback)
        elif is_callback(callback, Checkpoint):
            adapted.append(copy(_unnamed(callback)))
            adapted[-1].monitor = None
        elif is_callback(callback, LRScheduler) and rates:
            adapted.append(_Replay(rates))
    return adapted


def arranged(callbacks: Sequence[Any], net: Any) -> tuple[list[Any], list[Any]]:
    """Return the callbacks that load a state, which must run before all else, and the others."""
    loaders = [callback for callback in callbacks if is_callback(callback, LoadInitState)]
    others = [callback for callback in callbacks if not is_callback(callback, LoadInitState)]
    others += [_ResumeSchedule(_unnamed(c)) for c in callbacks if is_callback(c, LRScheduler)]
    # Only the first of several calls to `partial_fit` starts from the checkpoint.
    has_loaded = net.callback_state.get("has_loaded")
    net.callback_state["has_loaded"] = bool(loaders)
    return [] if has_loaded else loaders, others


@dataclass(eq=False)
class _Replay(Callback):
    """Give each epoch the learning rate that it had in an earlier training."""

    rates: Sequence[float]

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        for group in net.optimizer_.param_groups:
            group["lr"] = self.rates[min(len(net.history), len(self.rates)) - 1]


@dataclass(eq=False)
class _ResumeSchedule(Callback):
    """Resume a schedule where the last call left it, since skorch builds a new one in each call."""

    schedule: LRScheduler

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        groups = net.optimizer_.param_groups
        schedule = self.schedule
        self.key_ = repr([schedule.policy_, schedule.kwargs, groups[0]["initial_lr"]])
        if self.key_ in net.callback_state:
            state, rates = net.callback_state[self.key_]
            schedule.lr_scheduler_.load_state_dict(state)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        rates = [group["lr"] for group in net.optimizer_.param_groups]
        net.callback_state[self.key_] = self.schedule.lr_scheduler_.state_dict(), rates


def _watches_held_out(callback: Any, callbacks: Sequence[Any]) -> bool:
    callback = _unnamed(callback)
    follows_a_monitor = isinstance(callback, Checkpoint | EarlyStopping) or (
        isinstance(callback, LRScheduler)
        and callback.policy in (ReduceLROnPlateau, "ReduceLROnPlateau")
    )
    if not follows_a_monitor or not isinstance(callback.monitor, str):
        return False
    scorings = [_unnamed(other) for other in callbacks if is_callback(other, ScoringBase)]
    scores = [copy(scoring).initialize().name_ for scoring in scorings if not scoring.on_train]
    return callback.monitor.startswith("valid_") or callback.monitor.removesuffix("_best") in scores


def _unnamed(value: Any) -> Any:
    return value[1] if isinstance(value, tuple) and len(value) == 2 else value


@dataclass(eq=False)
class Observer(Callback):
    """Lets code outside skorch, such as scikit-learn's callbacks, follow and stop the training.

    `begin` gets the maximum number of epochs. `end_epoch` gets the net, and returns True to stop.
    """

    begin: Callable[[int], None]
    begin_epoch: Callable[[], None]
    end_epoch: Callable[[MemberNet], bool]

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.begin(net.max_epochs)

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.begin_epoch()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.end_epoch(net):
            raise StopTraining

    def solved(self, net: MemberNet) -> None:
        """Report a net that was solved in closed form as one epoch."""
        self.begin(1)
        self.begin_epoch()
        self.end_epoch(net)
