"""What every estimator shares: its parameters, and the way from raw rows to a trained net."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.parameters import (
    check_parameters,
    check_unchanged,
    decided,
    fixed_parameters,
    is_auto,
)
from sktorch_tab._estimators.samples import Sample, hold_out
from sktorch_tab._inputs.copies import find_copies, fingerprints
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._training.batches import Rows, as_tensor
from sktorch_tab._training.callbacks import has_scheduler, needing_held_out, without_held_out
from sktorch_tab._training.devices import choose_device, has_native_bfloat16
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.refresh import BATCH_SIZE, MAX_BATCHES, Refresh
from sktorch_tab._training.regularization import regularization_reached
from sktorch_tab._training.trainer import (
    Plan,
    build_net,
    optimizer_default,
    train,
)
from sktorch_tab.nn._members import MemberModule

# With no schedule to bring it down, a rate has to be lower.
PARTIAL_FIT_RATE = 0.1


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralEstimator(BaseEstimator):
    """The one `fit`. A subclass for the input and one for the task fill in the methods below it."""

    hidden_layer_sizes: Any = "auto"
    activation: str = "silu"
    dropout: float | str = "auto"
    optimizer: Any = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    schedule: str | None = "auto"
    average_weights: bool = True
    batch_size: int | str = "auto"
    max_epochs: int | str = "auto"
    cv: Any = "auto"
    early_stopping: bool | str = "auto"
    scoring: Any = None
    patience: int = 6
    callbacks: Any = None
    device: str = "auto"
    precision: str = "auto"
    random_state: Any = None
    verbose: bool | int = False

    if TYPE_CHECKING:  # Fitted, and so no parameter.
        net_: Any = field(init=False)
        _target: Any = field(init=False)
        _encoder: Any = field(init=False)

    _module_class: ClassVar[type[MemberModule]]
    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["groups", "X_val", "y_val", "sample_weight_val"], True
    )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train from the start. If that fails or is interrupted, the estimator is unfitted.

        Parameters
        ----------
        X : the rows, as the class describes them
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            Rows of zero weight are dropped. Others act on the loss, stopping and calibration.
        groups : array-like of shape (n_samples,), default=None
            The rows of a group are held out together.
        X_val, y_val, sample_weight_val : default=None
            Rows to hold out in place of `cv`. Nothing is trained on them.

        Returns
        -------
        self
        """
        self._set_fitted_state({})
        with self._undone_on_failure():
            self._check_parameters()
            rng = self._generator()
            given = Sample.read(self._read(X, reset=True), y, sample_weight, groups)
            validation = self._read_validation(X_val, y_val, sample_weight_val)
            sample = given.without_weightless()
            targets, weights = self._start_target(sample, None)
            sample = self._surveyed(sample, targets)
            cv, strata = None if validation else self._cv(sample), self._target.strata(targets)
            splits, folds = hold_out(
                cv, given, self._units(sample, targets), strata, self._n_members, rng
            )
            summaries = self._target.summaries(targets)
            supervision = None if folds is None else Supervision(summaries, weights, folds)
            inputs = self._start_encoder(sample, weights, supervision)
            rows = Rows.whole(inputs, targets, weights, sample.copies)

            training, held = rows.split(splits, self._n_members) if splits else (rows, None)
            held = self._encode(validation, "y_val") if validation else held
            plan = self._plan(len(training))
            self._start_net(rows, plan, rng)
            self._train(plan, training, held, score=self._scorer(validation or sample, held))
            self._keep_history(stopped=bool(plan.patience and held))
            self._intervals: Any = None
            self._importances: Any = None
            refits = bool(splits and splits.leaves_rows_out and not is_auto(self.cv))
            self._calibrate(rows, held, is_representative=not (refits or validation))
            self._learn_from(held, training, rng.spawn(1)[0])
            if refits:
                self._refit(rows, rng)
            self._average: Any = None
            self._settled, self._fixed = True, fixed_parameters(self)
        return self

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        with self._undone_on_failure():
            self._check_parameters()
            rng = self._generator()
            sample = Sample.read(self._read(X, reset=first), y, sample_weight).without_weightless()
            if first:
                targets, weights = self._start_target(sample, classes)
                sample = self._surveyed(sample, targets)
                rows = Rows.whole(self._start_encoder(sample, weights, None), targets, weights)
            else:
                check_unchanged(self, self._fixed)
                rows = self._resume(sample)
            plan = replace(self._plan(len(rows)), max_epochs=1, schedule="constant", warm_up=0)
            if is_auto(self.learning_rate) and is_auto(self.optimizer):
                plan = replace(plan, learning_rate=PARTIAL_FIT_RATE * plan.learning_rate)
            if first:
                self._start_net(rows, plan, rng)
                self._settled, self._fixed = False, fixed_parameters(self)
            plan = replace(plan, callbacks=without_held_out(plan.callbacks))
            if self._settled and is_auto(self.batch_size):
                plan = replace(
                    plan, batch_size=min(plan.batch_size, max(BATCH_SIZE, len(rows) // MAX_BATCHES))
                )
            average = self._average or (Refresh().initialize() if self._settled else None)
            self._train(plan, rows, None, average=average)
            self._rebalance(rows)
            self._keep_history(stopped=False, earlier=getattr(self, "history_", None))
            # What the errors showed before this pass is untrue after it.
            self._intervals = self._importances = None
        return self

    def _resume(self, sample: Sample) -> Rows:
        """Make room for a later chunk without changing the predictions, and return it encoded."""
        # The copies train, so that a failure leaves the model as it was.
        self.net_, self._average = deepcopy(self.net_), deepcopy(self._average)
        self._target, factor, shift = self._target.resumed(sample.y, sample.weights)
        if np.any(factor != 1) or np.any(shift):
            self.net_.module_.dense.rescale(factor, shift)
            self._average = None
        self._widen(sample.X)
        return self._encode(sample, "y")

    def _widen(self, X: Any) -> None:
        self._encoder = self._encoder.widened(X)

    def _rebalance(self, rows: Rows) -> None:
        """Let a chunk that was just learnt correct the level of the outputs."""

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    # What a kind of input decides.

    @property
    def _n_members(self) -> int:
        return 1

    @property
    def _input_dtype(self) -> str:
        return "float64" if self.precision == "float64" else "float32"

    def _read(self, X: Any, *, reset: bool) -> Any:
        """Check `X`, and return it as something with a `shape` from which rows can be taken."""
        raise NotImplementedError

    def _survey(self, sample: Sample) -> tuple[Any, list[np.ndarray]]:
        """Return what `_learn_encoder` need not read again, and what tells rows apart."""
        X = sample.X
        rows = np.split(X.packed().values, X.lengths.cumsum()[:-1]) if isinstance(X, Ragged) else X
        return None, [fingerprints(rows)]

    def _units(self, sample: Sample, targets: np.ndarray) -> np.ndarray | None:
        """Return a number for each row, which those that are held out together share."""
        return sample.copies if sample.groups is None else sample.groups

    def _learn_encoder(self, sample: Sample, supervision: Supervision | None) -> tuple[Any, Inputs]:
        """Return an object whose `encode` makes a module's inputs, and those of `sample`."""
        raise NotImplementedError

    def _module_arguments(self, rows: Rows) -> dict[str, Any]:
        """Return the arguments that are particular to the module."""
        raise NotImplementedError

    def _default_plan(self, n_rows: int) -> Plan:
        """Return what each "auto" stands for, given the explicit `batch_size` if there is one."""
        raise NotImplementedError

    def _cv(self, sample: Sample) -> Any:
        wanted = self.early_stopping is True or self.scoring is not None
        wanted = wanted or bool(needing_held_out(self.callbacks or ()))
        return None if is_auto(self.cv) and not wanted else self.cv

    # What a task decides.

    def _learn_target(self, sample: Sample, classes: Any) -> Any:
        raise NotImplementedError

    def _row_weights(self, sample: Sample) -> np.ndarray | None:
        return sample.weights

    def _calibrate(self, rows: Rows, held: Rows | None, is_representative: bool) -> None:
        """Correct the outputs. `is_representative` says that `held` is a sample of `rows`."""

    def _predictor(self) -> Any:
        """Return a twin of this estimator for a scorer to call."""
        return copy(self)

    def _learn_from(self, held: Rows | None, training: Rows, rng: np.random.Generator) -> None:
        """Keep what the trained net's errors show."""

    # The steps of `fit`.

    def _check_parameters(self) -> None:
        check_parameters(self)
        if self.schedule == "cosine" and has_scheduler(self.callbacks or ()):
            raise ValueError("schedule='cosine' would overrule the LRScheduler in callbacks.")
        if self.scoring is not None:
            get_scorer(self.scoring)
        self.device_ = choose_device(self.device)

    def _generator(self) -> np.random.Generator:
        state = self.random_state
        is_stateful = isinstance(state, np.random.RandomState)
        return np.random.default_rng(state.randint(2**31) if is_stateful else state)

    def _read_validation(self, X: Any, y: Any, weights: Any) -> Sample | None:
        if X is None and y is None and weights is None:
            if self.cv is None and (self.early_stopping is True or self.scoring is not None):
                raise ValueError(
                    "early_stopping=True and scoring need held-out rows, but cv is None. "
                    "Set cv, or pass X_val and y_val."
                )
            if self.cv is None and (needy := needing_held_out(self.callbacks or ())):
                raise ValueError(
                    f"{needy[0]} in callbacks watches held-out rows, but cv is None. Set cv, or "
                    "pass X_val and y_val."
                )
            return None
        if X is None or y is None:
            raise ValueError("X_val and y_val must be given together.")
        if not is_auto(self.cv) and self.cv is not None:
            raise ValueError("X_val and cv both say which rows to hold out. Leave cv at 'auto'.")
        try:
            X = self._read(X, reset=False)
        except ValueError as error:
            raise ValueError(
                f"X_val does not match X. {error}\nA Pipeline hands X_val on untransformed, unless "
                "it has transform_input=['X_val'] and metadata routing is enabled."
            ) from error
        return Sample.read(X, y, weights, suffix="_val").without_weightless()

    def _start_target(self, sample: Sample, classes: Any) -> tuple[np.ndarray, np.ndarray | None]:
        self._target = self._learn_target(sample, classes)
        return self._target.encode(sample.y), self._row_weights(sample)

    def _surveyed(self, sample: Sample, targets: np.ndarray) -> Sample:
        survey, identity = self._survey(sample)
        return replace(sample, survey=survey, copies=find_copies(identity, targets))

    def _start_encoder(
        self, sample: Sample, weights: np.ndarray | None, supervision: Supervision | None
    ) -> Inputs:
        self._encoder, inputs = self._learn_encoder(replace(sample, weights=weights), supervision)
        return inputs

    def _encode(self, sample: Sample, name: str) -> Rows:
        targets = self._target.encode(sample.y, name)
        return Rows.whole(self._encoder.encode(sample.X), targets, self._row_weights(sample))

    def _plan(self, n_rows: int) -> Plan:
        plan, callbacks = self._default_plan(n_rows), self.callbacks or ()
        if not is_auto(self.optimizer):
            plan = replace(
                plan,
                optimizer=self.optimizer,
                learning_rate=optimizer_default(self.optimizer, "lr") or plan.learning_rate,
                weight_decay=optimizer_default(self.optimizer, "weight_decay") or 0.0,
                smoothing=0.0,
                adapts=[name for name in plan.adapts if name == "dropout"],
            )
        # L-BFGS takes differences of gradients, which bfloat16 leaves to rounding.
        is_fast = has_native_bfloat16(self.device_) and self.optimizer is not torch.optim.LBFGS
        fast = plan.precision if is_fast else "float32"
        return replace(
            plan,
            learning_rate=float(decided(self.learning_rate, plan.learning_rate)),
            weight_decay=float(decided(self.weight_decay, plan.weight_decay)),
            max_epochs=int(decided(self.max_epochs, plan.max_epochs)),
            dropout=float(decided(self.dropout, plan.dropout)),
            adapts=[name for name in plan.adapts if is_auto(getattr(self, name, "auto"))],
            schedule=decided(self.schedule, "constant" if has_scheduler(callbacks) else "cosine"),
            average_weights=self.average_weights,
            patience=self.patience if self.early_stopping else None,
            precision=decided(self.precision, fast),
            device=self.device_,
            callbacks=callbacks,
            verbose=bool(self.verbose),
        )

    def _batches(self, n_rows: int, largest: int) -> tuple[int, int]:
        """Return the batch size and the number of batches. "auto" leaves no short last batch."""
        size = int(decided(self.batch_size, math.ceil(n_rows / math.ceil(n_rows / largest))))
        return min(size, n_rows), math.ceil(n_rows / size)

    def _start_net(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> None:
        module_seed, order_seed = rng.integers(2**62, size=2).tolist()
        arguments = {
            **self._module_arguments(rows),
            "n_outputs": self._target.n_outputs,
            "activation": self.activation,
            "dropout": plan.dropout,
            "output_bias": self._target.baseline(rows.targets, rows.weights).tolist(),
            "seed": module_seed,
        }
        self.net_ = build_net(self._module_class, arguments, self._target, plan, order_seed)
        self._average = None

    def _restore_net(self, arguments: dict[str, Any], weights: dict[str, np.ndarray]) -> None:
        """Put stored weights in a new net, which can predict and go on training."""
        on_cpu = copy(self)
        on_cpu.device_ = "cpu"
        plan = on_cpu._plan(n_rows=1)
        if weights["dense.output.weight"].dtype == np.float64:
            plan = replace(plan, precision="float64")
        self.net_ = build_net(self._module_class, arguments, self._target, plan, arguments["seed"])
        self.net_.module_.eval().load_state_dict(
            {k: as_tensor(v, "cpu") for k, v in weights.items()}
        )
        self._average = None
        self.__dict__.setdefault("_fixed", fixed_parameters(self))
        self.__dict__.setdefault(
            "_settled", self.history_["lr"].nunique() > 1 or "valid_loss" in self.history_
        )

    def _train(self, plan: Plan, rows: Rows, held: Rows | None, **options: Any) -> None:
        self._average = train(self.net_, plan, rows, held, **options)

    def _scorer(self, sample: Sample, held: Rows | None) -> Callable[[np.ndarray], float] | None:
        """Return a function that scores outputs for the held-out rows, as if `self` gave them."""
        if self.scoring is None or held is None:
            return None
        scorer, rows, stand_in = get_scorer(self.scoring), sample[held.positions], self._predictor()
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}

        def score(outputs: np.ndarray) -> float:
            def known_outputs(X: Any) -> np.ndarray:
                if X is not rows.X:
                    raise ValueError("scoring must predict the very rows that it is given.")
                return outputs.astype(np.float64)

            vars(stand_in)["_outputs"] = known_outputs
            return float(scorer(stand_in, rows.X, rows.y, **weights))

        return score

    def _keep_history(self, stopped: bool, earlier: pd.DataFrame | None = None) -> None:
        history = pd.DataFrame(self.net_.history[-1:] if earlier is not None else self.net_.history)
        monitor = "valid_loss_best" if self.scoring is None else "valid_score_best"
        best = np.flatnonzero(history[monitor].fillna(False))[-1] if stopped else None
        best = (
            self.net_.carried.pop("kept_epoch", 0) - 1
            if "kept_epoch" in self.net_.carried
            else best
        )
        history = history.loc[:, ~history.columns.str.fullmatch("batches|.*_best|.*_batch_count")]
        self.history_ = pd.concat([earlier, history], ignore_index=True)
        self.n_iter_ = len(self.history_)
        self.history_["epoch"] = np.arange(1, self.n_iter_ + 1)
        self.best_epoch_ = self.n_iter_ if best is None else int(best) + 1

    def _refit(self, rows: Rows, rng: np.random.Generator) -> None:
        """Train new members on every row, as long as served the validated ones."""
        plan = self._plan(len(rows))
        # A falling rate covers less ground in as many epochs, so it gets those of the patience too.
        n_epochs = self.n_iter_ if plan.schedule == "cosine" else self.best_epoch_
        callbacks = without_held_out(plan.callbacks, self.history_["lr"].tolist())
        plan = replace(plan, max_epochs=n_epochs, adapts=(), callbacks=callbacks)
        plan = replace(plan, **regularization_reached(self.net_))
        self._start_net(rows, plan, rng)
        self._train(plan, rows, None)
        self._calibrate(rows, None, is_representative=False)

    def _inputs(self, X: Any) -> Inputs:
        check_is_fitted(self)
        return self._encoder.encode(self._read(X, reset=False))

    def _outputs(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        return module_outputs(self.net_.module_, inputs, self.device_)

    def _fitted_state(self) -> dict[str, Any]:
        own = (
            "_target",
            "_encoder",
            "_average",
            "_intervals",
            "_importances",
            "_settled",
            "_fixed",
        )
        return {
            name: value for name, value in vars(self).items() if name.endswith("_") or name in own
        }

    def _set_fitted_state(self, state: dict[str, Any]) -> None:
        for name in self._fitted_state():
            delattr(self, name)
        self.__dict__.update(state)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        state = self._fitted_state()
        try:
            # The caller's no_grad or inference_mode is not meant for the training.
            with torch.inference_mode(False), torch.enable_grad():
                yield
        except BaseException:
            self._set_fitted_state(state)
            raise
