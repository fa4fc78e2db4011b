"""What a table decides in a fit: its encoder, and the network and the training that suit it."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab._core.backend import Backend, Inspection, Trained, TrainingData, TrainingRun
from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import Parameters, decided, is_auto, layer_sizes
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._tabular.column_options import chosen_positions, monotone_arguments, read_signs
from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import EncodingOptions, column_at
from sktorch_tab._tabular.columns.text import TextColumn
from sktorch_tab._tabular.columns.times import TimeColumn
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.forecasting.learning import Timeline
from sktorch_tab._tabular.forecasting.training import coarse_in_time, refreshed, with_forecast
from sktorch_tab._tabular.inspection.columns import (
    blank_row,
    importances,
    unknown_counts,
    unknown_deviations,
)
from sktorch_tab._tabular.model import TabularModel
from sktorch_tab._tabular.nn.embedding_mlp import EmbeddingMLP, embedding_widths
from sktorch_tab._tabular.schema import Schema
from sktorch_tab._tabular.sub_models import Effort, add_knots, train_mixture
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting
from sktorch_tab._training.callbacks.user import uses_checkpoints
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import uses_own_folds
from sktorch_tab._training.trainer import TrainingConfig
from sktorch_tab._utils.rows import Inputs

# The width of the two hidden layers, from this many rows on.
WIDTHS = {0: 64, 100_000: 96, 1_000_000: 128}
LEARNING_RATE = 0.01
LINEAR_LEARNING_RATE = 0.05
WEIGHT_DECAY = 0.05
EPOCHS = 20
MIN_EPOCHS = 4
# A schedule that can be lengthened starts with this share of the epochs.
SHORTER = 0.75
# The batch size by the number of rows, interpolated. An epoch has 14 batches until they hold 512
# rows, then more of those until it has 128, and from there on the batches grow again.
BATCH_SIZES = {14 * 16: 16, 14 * 512: 512, 128 * 512: 512, 128 * 2048: 2048}
# Above this many batches an epoch, epochs, learning rate and weight decay go as 1/sqrt(batches).
FULL_RATE_BATCHES = 32
# With this many rows for each weight, a linear model has nothing to overfit.
AMPLE_ROWS = 20
# A target that is linear in one uniform column changes by sqrt(12) standard deviations over that
# column's range.
RANGE_DEVIATIONS = 3.5
# Beyond its range, even a column that did not matter counts as having this much of the importance.
MIN_IMPORTANCE = 0.001


class TabularParameters(Parameters):
    """The further parameters of the tabular estimators."""

    n_members: int = 8
    embedding_dim: int | str = "auto"
    categorical_features: Any = None
    text_features: Any = None
    numeric_encoding: str = "auto"


@dataclass(frozen=True)
class TableInspection(Inspection):
    """With the kind of each column, and the sign of each constrained one by its position."""

    schema: Schema
    signs: dict[int, int]


@dataclass(frozen=True, kw_only=True)
class TableData(TrainingData):
    """With the little that later steps need of the raw table."""

    n_columns: int
    signs: dict[int, int]
    values: dict[int, Any]  # What each column encoder read, if the table may need a forecast.
    n_unknown: dict[int, int]  # The missing or unseen values of each column encoder.
    blank: Inputs  # The inputs for a row of unknown values.


class TabularBackend(Backend):
    """A frame or a sparse matrix, through one `EmbeddingMLP` or a mixture of several.

    Without an `effort`, as for the embedder, there is no mixture, target encoding or forecast.
    """

    model_class = TabularModel
    params: TabularParameters

    def __init__(
        self, params: TabularParameters, effort: Effort | None = None, constraints: Any = None
    ) -> None:
        super().__init__(params)
        self.effort = effort
        self.constraints = constraints
        self.n_members = params.n_members
        self.is_linear = not np.size(params.hidden_layer_sizes)

    def cv(self) -> Any:
        return self.params.cv

    def inspect(
        self, rows: RawRows, head: Head, targets: np.ndarray, is_chunk: bool
    ) -> TableInspection:
        params = self.params
        categorical = chosen_positions(params.categorical_features, rows.X, "categorical_features")
        texts = chosen_positions(params.text_features, rows.X, "text_features")
        if both := sorted(set(categorical) & set(texts)):
            names = [column_at(rows.X, position).name for position in both]
            raise ValueError(f"{names} are in both categorical_features and text_features.")
        declared = dict.fromkeys(categorical, CategoricalColumn.recognise)
        declared |= dict.fromkeys(texts, TextColumn.declared)
        signs = read_signs(self.constraints, rows.X)
        if signs and self.is_linear:
            raise ValueError("monotonic_cst needs hidden layers, but hidden_layer_sizes is empty.")
        schema = Schema(rows.X, declared, targets, signs)
        if isinstance(params.cv, TimeSeriesSplit):
            _warn_if_unsorted(schema)
        groups = schema.duplicates if rows.groups is None else rows.groups
        if rows.groups is None and not is_chunk and uses_own_folds(params.cv):
            groups = _groups_with_entities(schema, head.summaries(targets)[0].astype(float))
        return TableInspection(schema.duplicates, groups, schema, signs)

    def encode(
        self,
        inspection: TableInspection,
        rows: RawRows,
        head: Head,
        targets: np.ndarray,
        *,
        folds: np.ndarray | None,
        extrapolates: bool,
    ) -> TableData:
        schema = inspection.schema
        cross_fitting = None
        if folds is not None and self.effort:
            cross_fitting = CrossFitting(head.summaries(targets), rows.weights, folds)
        encoding = decided(self.params.numeric_encoding, "ramps")
        options = EncodingOptions(
            weights=rows.weights,
            distinct=schema.distinct,
            encoding=encoding,
            n_bins=schema.n_bins(rows.weights) if encoding == "ramps" else 0,
            # Without target encoding, only embeddings can learn about many categories.
            embeds_all=cross_fitting is None or not is_auto(self.params.embedding_dim),
            forecasts=extrapolates,
        )
        encoder, inputs = schema.learn(options, cross_fitting, self.dtype)
        n_unknown = unknown_counts(schema.read)
        return TableData(
            encoder,
            EncodedRows.whole(inputs, targets, rows.weights, inspection.duplicates),
            resolved={"numeric_encoding": encoding},
            n_columns=rows.X.shape[1],
            signs=inspection.signs,
            values=schema.read if schema.values_of(TimeColumn) else {},
            n_unknown=n_unknown,
            blank=blank_row(encoder, rows.X, n_unknown),
        )

    def network(
        self, data: TableData, head: Head, config: TrainingConfig, **shared: Any
    ) -> NetworkConfig:
        params = self.params
        layout = data.encoder.layout
        width = max(width for n_rows, width in WIDTHS.items() if len(data.rows) >= n_rows)
        hidden = layer_sizes(params.hidden_layer_sizes, (width, width))
        if not hidden and decided(params.dropout, 0):
            raise ValueError("dropout acts on hidden layers, but hidden_layer_sizes is empty.")
        knots = data.encoder.knots
        monotone = monotone_arguments(data.signs, data.encoder, head)
        if knots and monotone:  # A constrained number is binned by the monotone part instead.
            knots = [[] if index in monotone["places"] else own for index, own in enumerate(knots)]
        inputs = layout.arguments()
        return NetworkConfig.of(
            EmbeddingMLP,
            **inputs,
            **shared,
            monotone=monotone,
            knots=knots,
            gate_groups=layout.gate_groups() if hidden and is_auto(params.optimizer) else None,
            hidden_layer_sizes=hidden,
            embedding_dim=embedding_widths(params.embedding_dim, inputs["cardinalities"]),
            n_members=int(self.n_members),
        )

    def train(self, data: TableData, run: TrainingRun) -> Trained:
        params = self.params
        is_plain = self.n_members == 1 or self.is_linear or not is_auto(params.optimizer)
        if is_plain or not self.effort or not run.held_out:
            return run.train()
        return train_mixture(
            run,
            self.effort,
            data.encoder.layout,
            chooses_layers=is_auto(params.hidden_layer_sizes),
            # A checkpoint has to fit the net that the model keeps.
            keeps_all=uses_checkpoints(params.callbacks or ()),
        )

    def resolved(self, encoder: TableEncoder, network: NetworkConfig) -> dict[str, Any]:
        first = network.sub_models[0]
        names = {column.position: column.name for column in encoder.column_encoders}
        widths = zip(encoder.layout.codes, first["embedding_dim"], strict=True)
        kinds = ["network" if own["hidden_layer_sizes"] else "linear" for own in network.sub_models]
        return {
            "hidden_layer_sizes": tuple(first["hidden_layer_sizes"]),
            "embedding_dim": {names[block.columns[0]]: width or "flags" for block, width in widths},
            "sub_models": tuple(kinds),
        }

    def complete(
        self,
        data: TableData,
        model: TabularModel,
        validated: Model,
        rows: EncodedRows,
        out_of_fold: EncodedRows | None,
        rng: np.random.Generator,
    ) -> TabularModel:
        encoder = model.encoder
        module = validated.net.module_
        found = importances(
            module, validated.head, encoder.layout, rows, data.n_columns, rng.spawn(1)[0]
        )
        model = replace(model, importances=found)
        if not model.head.is_classifier:
            margins = {
                index: RANGE_DEVIATIONS * max(float(found[column.position]), MIN_IMPORTANCE) ** 0.5
                for index, column in encoder.used.items()
            }
            unknown = data.rows.inputs, data.blank, data.n_unknown, found, rng.spawn(1)[0]
            deviations = unknown_deviations(model.net.module_, encoder, *unknown)
            model = replace(model, extrapolation_margins=margins, unknown_deviations=deviations)
        if not data.values or not self.effort or self.is_linear or self.params.cv is None:
            return model

        def train(training: EncodedRows, held_out: EncodedRows, timeline: Timeline) -> MemberNet:
            config = self.config(encoder, len(training), model.report.device)
            schedule = decided(self.params.schedule, "cosine")
            config = replace(config, schedule=schedule, callbacks=(), verbose=False)
            run = self.new_run(data, model.head, config, rng)
            network = run.network.replace(knots=coarse_in_time(run.network["knots"], timeline))
            return replace(run, network=network, training=training, held_out=held_out).train().net

        # A forecast that followed a constrained column could break the constraint.
        free = {
            index: values
            for index, values in data.values.items()
            if encoder.column_encoders[index].position not in data.signs
        }
        return with_forecast(model, free, data.rows, out_of_fold, train)

    def widen(self, net: MemberNet, encoder: TableEncoder) -> bool:
        return add_knots(net, encoder.knots)

    def after_chunk(
        self, model: Any, X: Any, rows: EncodedRows, config: TrainingConfig, factor: Any, shift: Any
    ) -> TabularModel:
        model = replace(model, importances=None)
        return refreshed(model, X, rows, config, factor, shift) if model.forecast else model

    def config(self, encoder: Any, n_rows: int, device: str) -> TrainingConfig:
        params = self.params
        config = super().config(encoder, n_rows, device)
        may_lengthen = config.stretch > 1 and config.patience and config.schedule == "cosine"
        if may_lengthen and params.cv is not None:
            config = replace(config, max_epochs=max(MIN_EPOCHS, round(SHORTER * config.max_epochs)))
        if self.is_linear and is_auto(params.early_stopping) and params.scoring is None:
            inputs = encoder.layout.arguments()
            n_weights = inputs["n_numbers"] + inputs["n_tokens"] + sum(inputs["cardinalities"])
            n_weights += sum(len(block.knots) for block in encoder.layout.numbers)
            if n_rows >= AMPLE_ROWS * n_weights:  # The best epoch would only be the luckiest.
                return replace(config, patience=None)
        return config

    def default_config(self, encoder: TableEncoder, n_rows: int) -> TrainingConfig:
        is_linear = self.is_linear
        size = np.interp(n_rows, list(BATCH_SIZES), list(BATCH_SIZES.values()))
        batch_size, n_batches = self.batches(n_rows, math.ceil(round(size, 6)))
        pace = min(1, FULL_RATE_BATCHES / n_batches) ** 0.5
        # bfloat16's three digits are too few for coefficients, and for numbers that are unscaled.
        needs_digits = is_linear or self.params.numeric_encoding == "none"
        return TrainingConfig(
            learning_rate=(LINEAR_LEARNING_RATE if is_linear else LEARNING_RATE) * max(pace, 0.2),
            weight_decay=0.0 if is_linear else WEIGHT_DECAY * pace,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, round(EPOCHS * pace)),
            stretch=self.effort.stretch if self.effort and not is_linear else 1,
            adapts=() if is_linear else ("dropout", "weight_decay", "gate"),
            precision="float32" if needs_digits else "bfloat16",
        )


def _groups_with_entities(schema: Schema, target: np.ndarray) -> np.ndarray | None:
    """Return the validation groups, with a warning if rows seem to be about the same entities."""
    schema.find_entities(target)
    if not schema.entities:
        return schema.duplicates
    names = [schema.column_encoders[index].name for index in schema.entities.constant_columns[:5]]
    warnings.warn(
        f"Many rows share their values in {names}, as the visits of one customer do. The "
        "model is validated on known and new ones alike, so it will be too sure of new ones. "
        "To predict for new ones, pass groups to fit. For known ones, set "
        "cv=KFold(8, shuffle=True).",
        UserWarning,
        stacklevel=2,
    )
    return schema.entities.units(schema.duplicates)


def _warn_if_unsorted(schema: Schema) -> None:
    """One sorted column of times is enough, since the others may be birthdays."""
    times = {
        schema.column_encoders[index].name: pd.Series(seconds).dropna()
        for index, seconds in schema.values_of(TimeColumn).items()
        if pd.Series(seconds).nunique() > 1
    }
    if times and not any(seconds.is_monotonic_increasing for seconds in times.values()):
        warnings.warn(
            f"cv is a TimeSeriesSplit, but the rows are not sorted by {list(times)}, so "
            "validation looks ahead. Sort them, oldest first.",
            UserWarning,
            stacklevel=2,
        )
