"""Giving a table's model a forecast, and keeping it up to date."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from sktorch_tab._heads.head import Predictions
from sktorch_tab._tabular.forecasting.forecast import with_fixed
from sktorch_tab._tabular.forecasting.learning import (
    MAX_LEVELLED_OUTPUTS,
    Timeline,
    idle_monthly,
    learn_course,
    learn_forecast,
)
from sktorch_tab._tabular.model import TabularModel
from sktorch_tab._tabular.sub_models import thinned
from sktorch_tab._training.callbacks.averaging import Refresh
from sktorch_tab._training.inference import held_out_outputs, module_outputs
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import Splits
from sktorch_tab._training.trainer import TrainingConfig, train
from sktorch_tab._utils.rows import take_inputs

# A column of times with less importance than this needs no forecast.
MIN_IMPORTANCE = 0.005
# With more rows than this, a second network would cost much, and the first has few quirks.
MAX_ROWS_FOR_A_NETWORK = 60_000
TREND_RAMPS = 3
# Given the training rows, the held-out ones and the timeline, returns a trained net.
Trainer = Callable[[EncodedRows, EncodedRows, Timeline], MemberNet]


def with_forecast(
    model: TabularModel,
    read: dict[int, Any],
    rows: EncodedRows,
    held_out: EncodedRows | None,
    trainer: Trainer,
) -> TabularModel:
    """Return `model` with a forecast, if time matters to it.

    The model's own network is best inside the training span, where it may look up how each day
    went. A second one, which cannot, has to learn the calendar and the other columns.
    """
    encoder, importances, device = model.encoder, model.importances, model.report.device
    assert importances is not None
    timeline = Timeline.find(encoder, read)
    if (
        not timeline
        or importances[encoder.column_encoders[timeline.column_index].position] < MIN_IMPORTANCE
    ):
        return model
    head, n_members, net = model.head.uncapped(), model.net.module_.n_members, None
    constant = np.tile(head.baseline(rows.targets, rows.weights), (len(rows), 1))
    whole = Predictions(constant, rows.targets, rows.sample_weights)
    series, offsets, ends = learn_course(timeline, encoder, read, head, whole, rows.inputs["X"])
    fixed = dict.fromkeys(timeline.day_means, 0.0)
    end = {timeline.trends[0]: float(rows.inputs["X"][:, timeline.trends[0]].max())}
    if len(rows) <= MAX_ROWS_FOR_A_NETWORK:
        # A single member holds out every other block, since the level needs errors of all ages.
        blocks = timeline.blocks()
        splits = Splits.from_folds(blocks % max(n_members, 2), n_members)
        if not splits or not blocks.any():
            return model
        pulls, hessians = head.gradients_and_hessians(
            replace(whole, outputs=constant + offsets[:, 1]), 1
        )
        fixed |= dict.fromkeys(idle_monthly(timeline, encoder, (pulls / hessians)[:, 0]), 0.0)
        blind = replace(rows, inputs=with_fixed(rows.inputs, fixed), offsets=offsets)
        training, held_out = blind.split(splits, n_members)
        net = trainer(training, held_out, timeline)
    else:
        # The first network has learnt the course itself, so it takes no factor and no offset.
        for course in (offsets, ends):
            course[:, 0], course[:, 1] = 1, 0
        step = 1 + len(rows) // (2 * MAX_ROWS_FOR_A_NETWORK)
        held_out = replace(
            rows,
            parts=[
                part._replace(positions=part.positions[::step]) for part in (held_out or rows).parts
            ],
        )
    at_end, positions = (
        replace(held_out, inputs=with_fixed(rows.inputs, fixed | end)),
        held_out.positions,
    )
    places = timeline.ages[positions], series.of(read, len(rows))[positions]
    outputs = held_out_outputs((net or model.net).module_, at_end, device)
    as_then = outputs * offsets[positions, 0] + offsets[positions, 1]
    outputs = outputs * ends[places[1], 0] + ends[places[1], 1]
    covariates = encoder.covariates(take_inputs(at_end.inputs, positions))
    forecast = learn_forecast(
        timeline,
        head,
        fixed | end,
        series,
        ends,
        places,
        Predictions(outputs, held_out.y, held_out.sample_weights),
        as_then,
        covariates,
    )
    return replace(model, head=head, forecast=forecast, forecast_net=net)


def coarse_in_time(knots: list[list[float]] | None, timeline: Timeline) -> list[list[float]] | None:
    """Return the knots of a network that can follow no more than the broad course of time."""
    limits = dict.fromkeys(timeline.trends, TREND_RAMPS) | dict.fromkeys(timeline.day_means, 0)
    return knots and [thinned(own, limits.get(place, len(own))) for place, own in enumerate(knots)]


def refreshed(
    model: TabularModel,
    table: Any,
    rows: EncodedRows,
    config: TrainingConfig,
    factor: Any,
    shift: Any,
) -> TabularModel:
    """Return `model` after its forecast has followed a chunk that its own net has just learnt.

    `factor` and `shift` are those by which that net's outputs were rescaled beforehand.
    """
    assert model.forecast
    forecast, net = model.forecast.rescaled(factor, shift), deepcopy(model.forecast_net)
    places = [forecast.column_index, *(key.column_index for key in forecast.series.keys)]
    column_encoders = model.encoder.column_encoders
    read = {
        place: column_encoders[place].read(column_encoders[place].take(table)) for place in places
    }
    if net:
        net.module_.rescale(factor, shift)
    if (is_later := forecast.is_later(read)).any():
        later = EncodedRows.whole(
            forecast.inputs(take_inputs(rows.inputs, is_later)),
            rows.targets[is_later],
            None if rows.weights is None else rows.weights[is_later],
        )
        times, series = (
            read[forecast.column_index][is_later],
            forecast.series.of(read, len(rows))[is_later],
        )
        outputs = module_outputs((net or model.net).module_, later.inputs, config.device)
        if net:
            factors = forecast.ends[series, 0]
            offsets = forecast.levelled(outputs, times, series) - outputs * factors
            later = replace(later, offsets=np.stack([factors, offsets], 1))
            train(
                net,
                replace(config, callbacks=(), verbose=False),
                later,
                None,
                average=Refresh().initialize(),
            )
            outputs = module_outputs(net.module_, later.inputs, config.device)
        made = Predictions(
            forecast.levelled(outputs, times, series), later.targets, later.sample_weights
        )
        pulls, hessians = np.zeros((2, *outputs.shape))
        found = model.head.gradients_and_hessians(made, MAX_LEVELLED_OUTPUTS)
        pulls[:, :MAX_LEVELLED_OUTPUTS], hessians[:, :MAX_LEVELLED_OUTPUTS] = found
        forecast = forecast.moved_on(times, series, pulls, hessians + 1e-300)
    return replace(model, forecast=forecast, forecast_net=net)
