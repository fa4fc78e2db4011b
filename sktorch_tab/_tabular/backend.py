"""What a table decides in a fit: its encoder, and the network and the training that suit it."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab._core.backend import Backend, Trained, TrainingRun
from sktorch_tab._core.fallback import LinearModel
from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import Parameters, decided, is_auto, layer_sizes
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head
from sktorch_tab._tabular.column_options import chosen_positions, monotone_arguments, read_signs
from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import EncodingOptions, column_at
from sktorch_tab._tabular.columns.text import TextColumn
from sktorch_tab._tabular.columns.times import TimeColumn
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.forecasting.learning import Timeline
from sktorch_tab._tabular.forecasting.training import coarse_in_time, with_forecast
from sktorch_tab._tabular.inspection.importances import (
    blank_row,
    importances,
    unknown_counts,
    unknown_deviations,
)
from sktorch_tab._tabular.nn.embedding_mlp import EmbeddingMLP, embedding_widths
from sktorch_tab._tabular.nn.mixture import Mixture
from sktorch_tab._tabular.schema import Schema
from sktorch_tab._tabular.sub_models import (
    Effort,
    add_knots,
    drop_unused,
    linear_sub_models,
    means_beside_codes,
    prepare,
)
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.callbacks.user import uses_checkpoints
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import deals_own_folds
from sktorch_tab._training.trainer import TrainingConfig, train, with_defaults
from sktorch_tab._utils.rows import Inputs

# The width of the two hidden layers, from this many rows on.
WIDTHS = {0: 64, 100_000: 96, 1_000_000: 128}
LEARNING_RATE = 0.01
LINEAR_LEARNING_RATE = 0.05
WEIGHT_DECAY = 0.05
WARM_UP = 0.1
EPOCHS, MIN_EPOCHS, SHORTER = 20, 4, 0.75
# An epoch has `FEW_BATCHES` until they reach the usual size, and then more. From `MANY_BATCHES`
# on they grow instead. Beyond `FULL_RATE_BATCHES`, the epochs and the rate fall.
FEW_BATCHES, FULL_RATE_BATCHES, MANY_BATCHES = 14, 32, 128
SMALLEST_BATCH, USUAL_BATCH, LARGEST_BATCH = 16, 512, 2048
# With this many rows for each weight, a linear model has nothing to overfit.
AMPLE_ROWS = 20
# A target that follows one column in a line spans this many spreads over that column's range.
# Beyond the range, even a column that did not matter counts for `MIN_SHARE` of the importance.
RANGE_SPREADS, MIN_SHARE = 3.5, 0.001


class TabularParameters(Parameters):
    """What a tabular estimator can be told besides."""

    n_members: int = 8
    embedding_dim: int | str = "auto"
    categorical_features: Any = None
    text_features: Any = None
    numeric_encoding: str = "auto"


class TabularBackend(Backend):
    """A frame or a sparse matrix, through an `EmbeddingMLP`."""

    module = EmbeddingMLP
    params: TabularParameters

    def __init__(
        self,
        params: TabularParameters,
        effort: Effort | None = None,
        takes_means: bool = True,
        constraints: Any = None,
    ) -> None:
        super().__init__(params)
        self.effort, self.takes_means, self.n_members = effort, takes_means, params.n_members
        self.is_linear = not is_auto(params.hidden_layer_sizes) and not np.size(
            params.hidden_layer_sizes
        )
        self.constraints, self.signs = constraints, dict[int, int]()

    def cv(self) -> Any:
        return self.params.cv

    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
        levels = chosen_positions(self.params.categorical_features, rows.X, "categorical_features")
        texts = chosen_positions(self.params.text_features, rows.X, "text_features")
        if both := sorted(set(levels) & set(texts)):
            names = [column_at(rows.X, position).name for position in both]
            raise ValueError(f"{names} are in both categorical_features and text_features.")
        declared = dict.fromkeys(levels, CategoricalColumn.recognise) | dict.fromkeys(
            texts, TextColumn.declared
        )
        self.signs = read_signs(self.constraints, rows.X)
        if self.signs and self.is_linear:
            raise ValueError("monotonic_cst needs hidden layers, but hidden_layer_sizes is empty.")
        self.surveyed, self.n_columns = (
            Schema(rows.X, declared, targets, self.signs),
            rows.X.shape[1],
        )
        if isinstance(self.params.cv, TimeSeriesSplit):
            _warn_if_unsorted(self.surveyed)
        return self.surveyed.duplicates

    def units(
        self, duplicates: np.ndarray | None, head: Head, targets: np.ndarray
    ) -> np.ndarray | None:
        if deals_own_folds(self.params.cv):
            self.surveyed.find_entities(head.summaries(targets)[0].astype(float))
        if not (entities := self.surveyed.entities):
            return duplicates
        names = [self.surveyed.readings[place].name for place in entities.traits[:5]]
        warnings.warn(
            f"Many rows share their values in {names}, as the visits of one customer do. The "
            "model is validated on known and new ones alike, so it will be too sure of new ones. "
            "To predict for new ones, pass groups to fit. For known ones, set "
            "cv=KFold(8, shuffle=True).",
            UserWarning,
            stacklevel=2,
        )
        return entities.units(duplicates)

    def learn(
        self, rows: RawRows, cross_fitting: CrossFitting | None, forecasts: bool
    ) -> tuple[TableEncoder, Inputs]:
        cross_fitting = cross_fitting if self.takes_means else None
        encoding = decided(self.params.numeric_encoding, "ramps")
        options = EncodingOptions(
            weights=rows.weights,
            distinct=self.surveyed.distinct,
            encoding=encoding,
            n_bins=self.surveyed.n_bins(rows.weights) if encoding == "ramps" else 0,
            # Without target means, vectors are the only way to learn about many levels.
            embeds_all=cross_fitting is None or not is_auto(self.params.embedding_dim),
            forecasts=forecasts,
        )
        learnt = self.surveyed.learn(options, cross_fitting, self.dtype)
        self.read = self.surveyed.read if self.surveyed.values_of(TimeColumn) else {}
        self.n_unknown = unknown_counts(self.surveyed.read)
        self.blank = blank_row(learnt[0], rows.X, self.n_unknown)
        del self.surveyed  # It is as large as the table.
        return learnt

    def arguments(self, encoder: TableEncoder, head: Head, rows: EncodedRows) -> dict[str, Any]:
        params, described = self.params, encoder.layout.arguments()
        width = max(width for n_rows, width in WIDTHS.items() if len(rows) >= n_rows)
        hidden = layer_sizes(params.hidden_layer_sizes, (width, width))
        if not hidden and decided(params.dropout, 0):
            raise ValueError("dropout acts on hidden layers, but hidden_layer_sizes is empty.")
        monotone = monotone_arguments(self.signs, encoder, head)
        taken = monotone["places"] if monotone else ()
        return {
            **described,
            "monotone": monotone,
            "knots": encoder.knots
            and [[] if i in taken else k for i, k in enumerate(encoder.knots)],
            "gate_groups": encoder.layout.gate_groups()
            if hidden and is_auto(params.optimizer)
            else None,
            "hidden_layer_sizes": hidden,
            "embedding_dim": embedding_widths(params.embedding_dim, described["cardinalities"]),
            "n_members": int(self.n_members),
        }

    def build(self, run: TrainingRun) -> tuple[MemberNet, Mixer | None]:
        params, training, held = self.params, run.training, run.held
        # Recipes are weighed on held-out rows, and are one of the default optimizer's tricks.
        if not (self.effort and self._is_ensemble and held):
            return super().build(run)
        usual = with_defaults(EmbeddingMLP, run.arguments)
        shared = {name: usual.pop(name) for name in ("output_bias", "seed")}
        recipes = [
            recipe.arguments(usual, is_auto(params.hidden_layer_sizes), training.evidence.n_rows)
            for recipe in self.effort.recipes
        ]
        if is_auto(params.hidden_layer_sizes) and not self.signs:
            recipes += linear_sub_models(usual, len(training))
        net = run.net(Mixture, {"recipes": recipes, **shared})
        barred = means_beside_codes(run.encoder.layout)
        return net, prepare(net, run.head, training, held, self.effort, barred)

    def train(self, run: TrainingRun, score: Callable[[np.ndarray], float] | None) -> Trained:
        net, mixer = self.build(run)
        linear = None
        for place, outputs in mixer.fixed.items() if mixer else ():
            arguments = net.get_params_for("module") | {"recipes": [net.module__recipes[place]]}
            alone = run.net(Mixture, arguments)
            alone.module_.eval().recipes[0].take_over(net.module_.recipes[place])
            linear = LinearModel(alone, outputs.T.numpy())
        best_epoch, _ = train(net, run.config, run.training, run.held, score=score, mixer=mixer)
        if linear:
            linear = replace(linear, weight=float(net.module_.shares[-1]))
            linear.net.history = net.history
        return Trained(net, run.config, best_epoch, linear=linear)

    def finish(self, net: MemberNet) -> None:
        # A checkpoint has to fit the net that the model keeps.
        if isinstance(net.module_, Mixture) and not uses_checkpoints(self.params.callbacks or ()):
            drop_unused(net)

    def resolved(self, encoder: TableEncoder, arguments: dict[str, Any]) -> dict[str, Any]:
        paths = arguments.get("recipes", [arguments])
        kinds = ["network" if path["hidden_layer_sizes"] else "linear" for path in paths]
        arguments = paths[0]
        names = {reading.position: reading.name for reading in encoder.readings}
        widths = zip(encoder.layout.codes, arguments["embedding_dim"], strict=True)
        return {
            "hidden_layer_sizes": tuple(arguments["hidden_layer_sizes"]),
            "embedding_dim": {names[block.columns[0]]: width or "flags" for block, width in widths},
            "numeric_encoding": decided(self.params.numeric_encoding, "ramps"),
            "sub_models": tuple(kinds),
        }

    def make_room(self, net: MemberNet, encoder: TableEncoder) -> bool:
        return add_knots(net, encoder.knots)

    def importances(self, model: Model, rows: EncodedRows, rng: np.random.Generator) -> np.ndarray:
        assert isinstance(model.encoder, TableEncoder)
        return importances(
            model.net.module_, model.head, model.encoder.layout, rows, self.n_columns, rng
        )

    def completed(
        self, model: Model, rows: EncodedRows, held: EncodedRows | None, rng: np.random.Generator
    ) -> Model:
        params, encoder, shares = self.params, model.encoder, model.notes.importances
        assert isinstance(encoder, TableEncoder)
        assert shares is not None
        if not model.head.is_classifier:
            used = encoder.used.items()
            reaches = {
                i: RANGE_SPREADS * max(float(shares[c.position]), MIN_SHARE) ** 0.5 for i, c in used
            }
            deviations = unknown_deviations(
                model.net.module_,
                encoder,
                rows.inputs,
                self.blank,
                self.n_unknown,
                shares,
                rng.spawn(1)[0],
            )
            model = replace(model, reaches=reaches, unknown_deviations=deviations)
        if not (self.read and self.effort and not self.is_linear and params.cv is not None):
            return model

        # A level that followed a constrained column, as a time or a series, could break its order.
        free = {
            i: v for i, v in self.read.items() if encoder.readings[i].position not in self.signs
        }

        def trainer(training: EncodedRows, held: EncodedRows, timeline: Timeline) -> MemberNet:
            config = self.config(encoder, len(training), model.notes.device)
            config = replace(
                config, schedule=decided(params.schedule, "cosine"), callbacks=(), verbose=False
            )
            run = self.run(encoder, model.head, config, rows, rng)
            knots = coarse_in_time(run.arguments["knots"], timeline)
            net = run.net(EmbeddingMLP, run.arguments | {"knots": knots})
            train(net, config, training, held)
            return net

        return with_forecast(model, free, rows, held, trainer)

    @property
    def _is_ensemble(self) -> bool:
        """Whether more than the one plain network may be trained."""
        is_default = bool(self.effort) and is_auto(self.params.optimizer)
        return is_default and self.n_members > 1 and not self.is_linear

    def config(self, encoder: Any, n_rows: int, device: str) -> TrainingConfig:
        config, layout = super().config(encoder, n_rows, device), encoder.layout
        # A schedule that can stretch starts shorter.
        if (
            config.stretch > 1
            and config.patience
            and config.schedule == "cosine"
            and self.params.cv is not None
        ):
            config = replace(config, max_epochs=max(MIN_EPOCHS, round(SHORTER * config.max_epochs)))
        if self.is_linear and is_auto(self.params.early_stopping) and self.params.scoring is None:
            described = layout.arguments()
            n_weights = (
                described["n_numbers"] + described["n_tokens"] + sum(described["cardinalities"])
            )
            n_weights += sum(len(block.knots) for block in layout.numbers)
            if n_rows >= AMPLE_ROWS * n_weights:  # Its best epoch would only be the luckiest.
                return replace(config, patience=None)
        return config

    def default_config(self, encoder: TableEncoder, n_rows: int) -> TrainingConfig:
        is_linear = self.is_linear
        size = max(min(n_rows / FEW_BATCHES, USUAL_BATCH), n_rows / MANY_BATCHES)
        batch_size, n_batches = self.batches(
            n_rows, math.ceil(np.clip(size, SMALLEST_BATCH, LARGEST_BATCH))
        )
        pace = min(1, FULL_RATE_BATCHES / n_batches) ** 0.5
        return TrainingConfig(
            learning_rate=(LINEAR_LEARNING_RATE if is_linear else LEARNING_RATE) * max(pace, 0.2),
            weight_decay=0.0 if is_linear else WEIGHT_DECAY * pace,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, round(EPOCHS * pace)),
            stretch=self.effort.stretch if self.effort and not is_linear else 1,
            warm_up=WARM_UP,
            adapts=() if is_linear else ("dropout", "weight_decay", "gate"),
            # Three digits are too few for coefficients, and for numbers that were not centred.
            precision="float32"
            if is_linear or self.params.numeric_encoding == "none"
            else "bfloat16",
        )


def _warn_if_unsorted(survey: Schema) -> None:
    """One sorted column of times is enough: the others may be birthdays."""
    times = {
        survey.readings[place].name: pd.Series(seconds).dropna()
        for place, seconds in survey.values_of(TimeColumn).items()
        if pd.Series(seconds).nunique() > 1
    }
    if times and not any(seconds.is_monotonic_increasing for seconds in times.values()):
        warnings.warn(
            f"cv is a TimeSeriesSplit, but the rows are not sorted by {list(times)}, so "
            "validation looks ahead. Sort them, oldest first.",
            UserWarning,
            stacklevel=2,
        )
