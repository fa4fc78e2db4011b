"""What scikit-learn's callbacks see of a fit: one task, with a subtask for each epoch.

The one way from raw rows to a model.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn import get_config

from sktorch_tab._core.backend import Backend, Trained, TrainingRun
from sktorch_tab._core.encoder import Encoder
from sktorch_tab._core.fallback import (
    UNUSUAL_FACTOR,
    LinearModel,
    choose_fallback,
    held_out_constants,
    warn_of_fallback,
)
from sktorch_tab._core.model import FitReport, Model
from sktorch_tab._core.parameters import (
    check_unchanged,
    decided,
    fixed_parameters,
    is_auto,
    parameters_of,
)
from sktorch_tab._core.raw_rows import RawRows, hold_out
from sktorch_tab._heads.head import CalibrationData, Head
from sktorch_tab._tabular.forecasting.training import refreshed
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting
from sktorch_tab._training.callbacks.averaging import Refresh, refresh_batch_size
from sktorch_tab._training.callbacks.regularization import regularization_reached
from sktorch_tab._training.callbacks.user import Observer, without_held_out
from sktorch_tab._training.inference import calibration_data, predicted
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet, choose_device
from sktorch_tab._training.splits import Splits
from sktorch_tab._training.trainer import TrainingConfig, copied, snapshot_of, train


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


# With no schedule to bring it down, a rate has to be lower.
PARTIAL_FIT_RATE = 0.1


class Task(Protocol):
    """What a kind of target decides in a fit."""

    @property
    def has_fallback(self) -> bool:
        """Whether a simple model could stand in for a network that failed."""

    def learn_head(self, rows: RawRows, classes: Any) -> Head:
        """Return the head for the first rows."""

    def updated(self, head: Any, rows: RawRows) -> Head:
        """Return the head for a later chunk."""

    def row_weights(self, head: Any, rows: RawRows) -> np.ndarray | None:
        """Return the weight of each row in the loss."""


@dataclass
class Fit:
    """One call of `fit` or `partial_fit`: an input and a task, put together."""

    input: Backend
    task: Task
    # Given a head and the held-out rows, returns a function that scores outputs for them.
    scorer: Callable[[Head, RawRows], Callable[[np.ndarray], float]]
    tasks: FitTasks

    def __post_init__(self) -> None:
        self.params, state = self.input.params, self.input.params.random_state
        self.device = choose_device(self.params.device)
        is_stateful = isinstance(state, np.random.RandomState)
        self.rng = np.random.default_rng(state.randint(2**31) if is_stateful else state)

    def fit(self, given: RawRows, validation: RawRows | None) -> Model:
        """Encode the rows, hold some out, train, and learn from the errors."""
        raw = given.without_weightless()
        head = self.task.learn_head(raw, None)
        encoder, rows, splits = self._encode_first(
            given, head, None if validation else self.input.cv()
        )
        training, held = rows.split(splits, self.input.n_members) if splits else (rows, None)
        held = self._encode(validation, encoder, head, "y_val") if validation else held

        config = self.input.config(encoder, len(training), self.device)
        config = self._observed(config, encoder, head)
        run = self.input.run(encoder, head, config, rows, self.rng)
        # The user's callbacks and scorer are promised every held-out row.
        is_watched = self.params.callbacks or self.params.scoring is not None
        judges, score = held.as_judges(head.n_outputs) if held and not is_watched else held, None
        if held and self.params.scoring is not None:
            score = self.scorer(head, (validation or raw)[held.positions])
        trained = self.input.train(replace(run, training=training, held=judges), score)
        net = trained.net
        notes = self._notes(trained, encoder, splits, held, is_settled=True)
        self.input.finish(net)

        refits = bool(splits and splits.leaves_rows_out and not is_auto(self.params.cv))
        served = replace(rows, inputs=encoder.encode(raw.X)) if head.keeps_totals else rows
        model = Model(encoder, net, head, notes)
        calibration = self._calibration_data(
            model, served, judges, is_sample=not (refits or validation)
        )
        calibration = calibration.on(trained.left_out, head) if trained.left_out else calibration
        model = replace(model, head=head.checked(calibration))
        if calibration.held and self.task.has_fallback:
            constant = np.broadcast_to(
                head.baseline(*rows.in_use()), calibration.held.outputs.shape
            )
            if judges and not trained.left_out:
                constant = held_out_constants(head, training, judges)
            model = self._no_worse(model, head, calibration, constant, trained.linear, served)
        notes = model.notes
        refits = refits and not notes.resolved.get("fallback")
        importances = self.input.importances(model, held or training, self.rng.spawn(1)[0])
        model = replace(model, notes=replace(notes, importances=importances))
        if refits:
            model = self._refitted(model, rows)
        return self.input.completed(model, rows, None if refits or validation else held, self.rng)

    def start_stream(self, raw: RawRows, classes: Any) -> Model:
        """Make the first pass of `partial_fit`."""
        head = self.task.learn_head(raw, classes)
        targets, weighted = (
            head.encode(raw.y),
            replace(raw, weights=self.task.row_weights(head, raw)),
        )
        self.input.survey(weighted, targets)
        encoder, inputs = self.input.learn(weighted, None, forecasts=True)
        rows = EncodedRows.whole(inputs, targets, weighted.weights)
        config = self._observed(self._one_pass(encoder, len(rows)), encoder, head)
        net, _ = self.input.build(self.input.run(encoder, head, config, rows, self.rng))
        _, average = train(net, config, rows, None)
        notes = self._notes(Trained(net, config, 1), encoder, None, None, is_settled=False)
        return self._rebalanced(Model(encoder, net, head, notes, average=average), rows)

    def carry_on(self, model: Model, raw: RawRows) -> Model:
        """Make a further pass. Copies train, so that a failure leaves `model` as it was."""
        check_unchanged(self.params, model.notes.fixed)
        net, encoder = copied(model.net), model.encoder.widened(raw.X)
        head, factor, shift = model.head.resumed(raw.y, raw.weights)
        head = self.task.updated(head, raw)
        net.module_.rescale(factor, shift)
        has_changed = self.input.make_room(net, encoder) or np.any(factor != 1) or np.any(shift)
        average = None if has_changed else deepcopy(model.average)

        rows = self._encode(raw, encoder, head, "y")
        config = self._one_pass(encoder, len(rows))
        if model.notes.is_settled:
            average = average or Refresh().initialize()
            if is_auto(self.params.batch_size):
                config = replace(
                    config, batch_size=refresh_batch_size(len(rows), config.batch_size)
                )
        observed = self._observed(config, encoder, head)
        _, average = train(net, observed, rows, None, average=average)
        history = pd.concat([model.notes.history, _history(net.history[-1:])], ignore_index=True)
        notes = replace(
            model.notes,
            history=history,
            best_epoch=len(history),
            device=self.device,
            importances=None,
        )
        model = replace(model, encoder=encoder, net=net, head=head, notes=notes, average=average)
        model = self._rebalanced(model, rows)
        return refreshed(model, raw.X, rows, config, factor, shift) if model.forecast else model

    def _encode_first(
        self, given: RawRows, head: Head, cv: Any
    ) -> tuple[Encoder, EncodedRows, Splits | None]:
        """The folds come before the encoder, so that its target means can keep to them."""
        raw = given.without_weightless()
        targets, raw = head.encode(raw.y), replace(raw, weights=self.task.row_weights(head, raw))
        duplicates = self.input.survey(raw, targets)
        if raw.groups is None:
            units = self.input.units(duplicates, head, targets)
        else:
            units = self.input.validation_groups(raw.groups)
        splits, folds = hold_out(
            cv, given, units, head.strata(targets), self.input.n_members, self.rng
        )
        cross_fitting = (
            None if folds is None else CrossFitting(head.summaries(targets), raw.weights, folds)
        )
        forecasts = bool(folds is None and splits and splits.look_forward)
        encoder, inputs = self.input.learn(raw, cross_fitting, forecasts)
        rows = EncodedRows.whole(inputs, targets, raw.weights, duplicates)
        return encoder, replace(rows, groups=raw.groups), splits

    def _encode(self, raw: RawRows, encoder: Encoder, head: Head, name: str) -> EncodedRows:
        targets = head.encode(raw.y, name)
        return EncodedRows.whole(encoder.encode(raw.X), targets, self.task.row_weights(head, raw))

    def _observed(self, config: TrainingConfig, encoder: Encoder, head: Head) -> TrainingConfig:
        """Return `config` for the training whose epochs scikit-learn's callbacks follow."""

        def model_so_far(net: MemberNet) -> Model:
            trained = Trained(net, config, best_epoch=len(net.history))
            notes = self._notes(trained, encoder, None, None, is_settled=False)
            return Model(encoder, snapshot_of(net, head, config), head, notes)

        def end_epoch(net: MemberNet) -> bool:
            return self.tasks.end_epoch(lambda: model_so_far(net))

        return replace(
            config, observer=Observer(self.tasks.begin, self.tasks.begin_epoch, end_epoch)
        )

    def _one_pass(self, encoder: Encoder, n_rows: int) -> TrainingConfig:
        config = self.input.config(encoder, n_rows, self.device)
        is_default = is_auto(self.params.learning_rate) and is_auto(self.params.optimizer)
        return replace(
            config,
            max_epochs=1,
            schedule="constant",
            learning_rate=config.learning_rate * (PARTIAL_FIT_RATE if is_default else 1),
            callbacks=without_held_out(config.callbacks),
        )

    def _calibration_data(
        self, model: Model, rows: EncodedRows, held: EncodedRows | None, is_sample: bool
    ) -> CalibrationData:
        """`is_sample` says that `held` is a fair sample of the rows that the net learnt from."""
        return calibration_data(
            model.net.module_,
            model.encoder,
            rows,
            held,
            self.device,
            may_stretch=is_sample and not self.input.is_linear,
            # A torch optimizer with nothing held out gives its own result, and no more.
            may_balance=bool(held) or is_auto(self.params.optimizer),
        )

    def _no_worse(
        self,
        model: Model,
        raw_head: Head,
        calibration: CalibrationData,
        constant: np.ndarray,
        linear: LinearModel | None,
        rows: EncodedRows,
    ) -> Model:
        """Return `model`, or a simple one where that does clearly better on the held-out rows."""
        assert calibration.held
        given = parameters_of(self.params)
        defaults = vars(self.input.default_config(model.encoder, len(rows)))
        rate = decided(self.params.learning_rate, 0.0)
        is_rate_high = rate > UNUSUAL_FACTOR * defaults["learning_rate"]
        simple = choose_fallback(model.head, calibration, constant, linear, is_rate_high)
        resolved = model.notes.resolved | {"fallback": simple}
        model = replace(model, notes=replace(model.notes, resolved=dict(sorted(resolved.items()))))
        if not simple:
            return model
        warn_of_fallback(simple, given, defaults)
        if linear and simple == "linear":
            model = replace(model, net=linear.net)
            outputs = linear.outputs
        else:
            model.net.module_.rescale(0.0, raw_head.baseline(*rows.in_use()))
            outputs = constant
        # The simple models are calibrated already, and need only their level and their errors.
        calibration = replace(
            calibration,
            held=replace(calibration.held, outputs=outputs),
            whole=lambda: predicted(model.net.module_, rows, self.device),
            disagreement=lambda: np.ones(1),
            may_stretch=False,
        )
        return replace(model, head=raw_head.checked(calibration))

    def _rebalanced(self, model: Model, rows: EncodedRows) -> Model:
        if not is_auto(self.params.optimizer):
            return model
        return replace(
            model,
            head=model.head.rebalanced(lambda: predicted(model.net.module_, rows, self.device)),
        )

    def _refitted(self, model: Model, rows: EncodedRows) -> Model:
        """Train new members on every row, as long as served the validated ones."""
        config, notes = self.input.config(model.encoder, len(rows), self.device), model.notes
        config = replace(
            config,
            # A falling rate covers less ground, so it gets the epochs of the patience too.
            max_epochs=len(notes.history) if config.schedule == "cosine" else notes.best_epoch,
            adapts=(),
            callbacks=without_held_out(config.callbacks, notes.history["lr"].tolist()),
            dropout=notes.resolved["dropout"],
            weight_decay=notes.resolved["weight_decay"],
        )
        module_seed, order_seed = self.rng.integers(2**62, size=2).tolist()
        arguments = model.net.get_params_for("module") | {"seed": module_seed}
        run = TrainingRun(model.encoder, model.head, config, arguments, order_seed, rows)
        net = self.input.train_again(run, model.net)
        model = replace(model, net=net)
        calibration = self._calibration_data(model, rows, None, is_sample=False)
        return replace(model, head=model.head.checked(calibration))

    def _notes(
        self,
        trained: Trained,
        encoder: Encoder,
        splits: Splits | None,
        held: EncodedRows | None,
        is_settled: bool,
    ) -> FitReport:
        net, config = trained.net, trained.config
        arguments = net.get_params_for("module")
        resolved = {
            **config.in_words(),
            **regularization_reached(net),
            "cv": splits.n_folds if splits else None,
            "early_stopping": bool(config.patience and held),
            **self.input.resolved(encoder, arguments),
        }
        return FitReport(
            history=_history(net.history),
            best_epoch=trained.best_epoch,
            device=self.device,
            resolved=dict(sorted(resolved.items())),
            fixed=fixed_parameters(self.params),
            is_settled=is_settled,
        )


def _history(epochs: list[dict[str, Any]]) -> pd.DataFrame:
    history = pd.DataFrame(epochs)
    return history.loc[:, ~history.columns.str.fullmatch("batches|.*_best|.*_batch_count")]
