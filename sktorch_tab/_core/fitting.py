"""`fit` and `partial_fit`: the one way from checked rows to a model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn import get_config

from sktorch_tab._core.backend import Backend, Trained, TrainingData, TrainingRun
from sktorch_tab._core.fallback import held_out_constants, no_worse_than_simple
from sktorch_tab._core.model import Encoder, FitReport, Model
from sktorch_tab._core.parameters import check_unchanged, fixed_parameters, is_auto, parameters_of
from sktorch_tab._core.raw_rows import RawRows, hold_out
from sktorch_tab._heads.head import CalibrationData, Head
from sktorch_tab._training.callbacks.averaging import Refresh, refresh_batch_size
from sktorch_tab._training.callbacks.user import Observer, without_held_out
from sktorch_tab._training.inference import calibration_data, predicted
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet, choose_device
from sktorch_tab._training.splits import Splits
from sktorch_tab._training.trainer import TrainingConfig, config_of, copied, snapshot_of, train

# `partial_fit` has no schedule to bring the learning rate down, so it takes this share of it.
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


class FitTasks:
    """Reports a fit to scikit-learn's callbacks, as one task with a subtask for each epoch."""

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


@dataclass
class Fit:
    """One call of `fit` or `partial_fit`, for one kind of data and one kind of target."""

    backend: Backend
    task: Task
    # Given a head and the held-out rows, returns a function that scores outputs for them.
    scorer: Callable[[Head, RawRows], Callable[[np.ndarray], float]]
    progress: FitTasks

    def __post_init__(self) -> None:
        self.params = self.backend.params
        self.device = choose_device(self.params.device)
        seed = self.params.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        self.rng = np.random.default_rng(seed)

    def fit(self, given: RawRows, validation: RawRows | None) -> Model:
        """Split and encode the rows, train, calibrate, check the result, and refit if need be."""
        backend = self.backend
        raw = given.without_weightless()
        head = self.task.learn_head(raw, None)
        data, splits = self._split_and_encode(given, head, None if validation else backend.cv())
        training = data.rows
        held_out = None
        if splits:
            training, held_out = data.rows.split(splits, backend.n_members)
        if validation:
            held_out = self._encode(validation, data.encoder, head, "y_val")

        run = self._new_run(data, head, backend.config(data.encoder, len(training), self.device))
        run = replace(run, training=training, held_out=held_out)
        if held_out and self.params.scoring is not None:
            run = replace(run, score=self.scorer(head, (validation or raw)[held_out.positions]))
        elif held_out and not self.params.callbacks:
            # A sample is enough, except that a scorer or a callback is promised every row.
            run = replace(run, held_out=held_out.validation_sample(head.n_outputs))
        trained = backend.train(data, run)

        refits = bool(splits and splits.leaves_rows_out and not is_auto(self.params.cv))
        model = self._model(data, trained, head, splits, held_out, started_with_fit=True)
        model = validated = self._calibrated(model, data, raw, run, trained, refits or validation)
        refits = refits and not model.report.resolved.get("fallback")
        if refits:
            model = self._refitted(model, data)
        out_of_fold = None if refits or validation else held_out
        return backend.complete(data, model, validated, held_out or training, out_of_fold, self.rng)

    def first_chunk(self, raw: RawRows, classes: Any) -> Model:
        """Make the first pass of `partial_fit`."""
        head = self.task.learn_head(raw, classes)
        targets = head.encode(raw.y)
        raw = replace(raw, weights=self.task.row_weights(head, raw))
        inspection = self.backend.inspect(raw, head, targets, is_chunk=True)
        data = self.backend.encode(inspection, raw, head, targets, folds=None, extrapolates=True)
        data = replace(data, rows=replace(data.rows, duplicates=None))
        run = self._new_run(data, head, self._one_pass(data.encoder, len(data.rows)))
        net = self.backend.first_net(data, run)
        _, average = train(net, run.config, data.rows, None)
        model = self._model(data, Trained.of(net, run.config, 1), head)
        return self._rebalanced(replace(model, average=average), data.rows)

    def next_chunk(self, model: Model, raw: RawRows) -> Model:
        """Make a further pass. A copy trains, so that a failure leaves `model` as it was."""
        check_unchanged(self.params, model.report.fixed)
        net = copied(model.net)
        encoder = model.encoder.widened(raw.X)
        head, factor, shift = model.head.resumed(raw.y, raw.weights)
        head = self.task.updated(head, raw)
        net.module_.rescale(factor, shift)
        has_changed = self.backend.widen(net, encoder) or np.any(factor != 1) or np.any(shift)
        average = None if has_changed else deepcopy(model.average)
        model = replace(model, encoder=encoder, net=net, head=head)

        rows = self._encode(raw, encoder, head, "y")
        config = self._one_pass(encoder, len(rows))
        if model.report.started_with_fit:
            average = average or Refresh().initialize()
            if is_auto(self.params.batch_size):
                batch_size = refresh_batch_size(len(rows), config.batch_size)
                config = replace(config, batch_size=batch_size)
        observed = self._observed(config, lambda net: model)
        _, average = train(net, observed, rows, None, average=average)

        history = pd.concat([model.report.history, _history(net.history[-1:])], ignore_index=True)
        report = replace(model.report, history=history, best_epoch=len(history), device=self.device)
        updated = self._rebalanced(replace(model, report=report, average=average), rows)
        return self.backend.after_chunk(updated, raw.X, rows, config, factor, shift)

    def _split_and_encode(
        self, given: RawRows, head: Head, cv: Any
    ) -> tuple[TrainingData, Splits | None]:
        """The folds come before the encoder, so that its target encodings can keep to them."""
        backend = self.backend
        raw = given.without_weightless()
        targets = head.encode(raw.y)
        raw = replace(raw, weights=self.task.row_weights(head, raw))
        inspection = backend.inspect(raw, head, targets, is_chunk=False)
        groups = inspection.validation_groups
        strata = head.strata(targets)
        splits, folds = hold_out(cv, given, groups, strata, backend.n_members, self.rng)
        is_time_split = bool(folds is None and splits and splits.is_time_ordered)
        data = backend.encode(
            inspection, raw, head, targets, folds=folds, extrapolates=is_time_split
        )
        return replace(data, rows=replace(data.rows, groups=raw.groups)), splits

    def _encode(self, raw: RawRows, encoder: Encoder, head: Head, name: str) -> EncodedRows:
        targets = head.encode(raw.y, name)
        return EncodedRows.whole(encoder.encode(raw.X), targets, self.task.row_weights(head, raw))

    def _new_run(self, data: TrainingData, head: Head, config: TrainingConfig) -> TrainingRun:
        def model_of(net: MemberNet) -> Model:
            return self._model(data, Trained.of(net, config, len(net.history)), head)

        return self.backend.new_run(data, head, self._observed(config, model_of), self.rng)

    def _observed(
        self, config: TrainingConfig, model_of: Callable[[MemberNet], Model]
    ) -> TrainingConfig:
        """Return `config` for the training whose epochs scikit-learn's callbacks follow."""

        def snapshot(net: MemberNet) -> Model:
            model = model_of(net)
            return replace(model, net=snapshot_of(net, model.head, config))

        def end_epoch(net: MemberNet) -> bool:
            return self.progress.end_epoch(lambda: snapshot(net))

        observer = Observer(self.progress.begin, self.progress.begin_epoch, end_epoch)
        return replace(config, observer=observer)

    def _one_pass(self, encoder: Encoder, n_rows: int) -> TrainingConfig:
        config = self.backend.config(encoder, n_rows, self.device)
        is_default = is_auto(self.params.learning_rate) and is_auto(self.params.optimizer)
        return replace(
            config,
            max_epochs=1,
            schedule="constant",
            learning_rate=config.learning_rate * (PARTIAL_FIT_RATE if is_default else 1),
            callbacks=without_held_out(config.callbacks),
        )

    def _calibrated(
        self,
        model: Model,
        data: TrainingData,
        raw: RawRows,
        run: TrainingRun,
        trained: Trained,
        may_differ: Any,
    ) -> Model:
        """`may_differ` says that the held-out rows are no random sample of the training rows."""
        head = model.head
        rows = data.rows
        if head.matches_total:
            # Totals must hold for the rows as `predict` encodes them, without cross-fitting.
            rows = replace(rows, inputs=data.encoder.encode(raw.X))
        calibration = self._calibration_data(model, rows, run.held_out, not may_differ)
        if trained.left_out:
            calibration = calibration.on(trained.left_out, head)
        if not (calibration.held_out and self.task.has_fallback):
            return replace(model, head=head.calibrated(calibration))
        constant = np.broadcast_to(
            head.baseline(*rows.in_use()), calibration.held_out.outputs.shape
        )
        if run.held_out and not trained.left_out:
            constant = held_out_constants(head, run.training, run.held_out)
        given = parameters_of(self.params)
        defaults = vars(self.backend.default_config(data.encoder, len(rows)))
        simple = constant, trained.linear
        return no_worse_than_simple(model, calibration, rows, *simple, given, defaults)

    def _calibration_data(
        self, model: Model, rows: EncodedRows, held_out: EncodedRows | None, is_sample: bool
    ) -> CalibrationData:
        return calibration_data(
            model.net.module_,
            model.encoder.covariates,
            rows,
            held_out,
            self.device,
            fit_slope=is_sample and not self.backend.is_linear,
            # A torch optimizer with nothing held out gives its own result, uncorrected.
            fit_intercept=bool(held_out) or is_auto(self.params.optimizer),
        )

    def _rebalanced(self, model: Model, rows: EncodedRows) -> Model:
        if not is_auto(self.params.optimizer):
            return model
        head = model.head.rebalanced(lambda: predicted(model.net.module_, rows, self.device))
        return replace(model, head=head)

    def _refitted(self, model: Model, data: TrainingData) -> Model:
        """Train new members on every row, for as many epochs as served the validated ones."""
        report = model.report
        config = self.backend.config(model.encoder, len(data.rows), self.device)
        config = replace(
            config,
            # A cosine schedule ends in small steps, so it also gets the epochs after the best one.
            max_epochs=len(report.history) if config.schedule == "cosine" else report.best_epoch,
            adapts=(),
            callbacks=without_held_out(config.callbacks, report.history["lr"].tolist()),
            dropout=report.resolved["dropout"],
            weight_decay=report.resolved["weight_decay"],
        )
        weight_seed, order_seed = self.rng.integers(2**62, size=2).tolist()
        network = config_of(model.net).replace(seed=weight_seed)
        run = TrainingRun(network, model.head, config, order_seed, data.rows)
        model = replace(model, net=self.backend.refit(data, run, model.net))
        calibration = self._calibration_data(model, data.rows, None, is_sample=False)
        return replace(model, head=model.head.calibrated(calibration))

    def _model(
        self,
        data: TrainingData,
        trained: Trained,
        head: Head,
        splits: Splits | None = None,
        held_out: EncodedRows | None = None,
        started_with_fit: bool = False,
    ) -> Model:
        resolved = {
            **data.resolved,
            **self.backend.resolved(data.encoder, trained.network),
            **trained.config.in_words(),
            **trained.regularization,
            "cv": splits.n_folds if splits else None,
            "early_stopping": bool(trained.config.patience and held_out),
        }
        report = FitReport(
            history=_history(trained.net.history),
            best_epoch=trained.best_epoch,
            device=self.device,
            resolved=resolved,
            fixed=fixed_parameters(self.params),
            started_with_fit=started_with_fit,
        )
        return self.backend.model_class(data.encoder, trained.net, head, report)


def _history(epochs: list[dict[str, Any]]) -> pd.DataFrame:
    history = pd.DataFrame(epochs)
    return history.loc[:, ~history.columns.str.fullmatch("batches|.*_best|.*_batch_count")]
