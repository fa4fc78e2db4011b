"""The fitted model of a table, with its forecast and what widens its intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sktorch_tab._core.model import Exporter, Model
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.forecasting.forecast import Forecast
from sktorch_tab._tabular.inspection.columns import is_unknown, onnx_is_unknown
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.net import MemberNet
from sktorch_tab._utils.onnx import Graph, Source, Term, Values
from sktorch_tab._utils.rows import Inputs, take_inputs


@dataclass(frozen=True)
class Part:
    """The rows of a request that one network answers."""

    rows: np.ndarray | slice
    values: dict[int, Any]  # What each column encoder read, for all rows of the request.
    inputs: Inputs
    outputs: np.ndarray
    is_forecast: bool = False


@dataclass(frozen=True)
class TabularModel(Model):
    """Rows after the last training time go to `forecast`, and all others to the usual net."""

    encoder: TableEncoder
    importances: np.ndarray | None = None
    forecast: Forecast | None = None
    forecast_net: MemberNet | None = None  # None if the usual net serves the forecast too.
    # These two widen intervals, and are indexed by column encoder. The first is in deviations of
    # the target, for a number that lies beyond its training range by that range's width. The second
    # is the deviation of each output where the value is missing or unseen.
    extrapolation_margins: dict[int, float] = field(default_factory=dict)
    unknown_deviations: dict[int, np.ndarray] = field(default_factory=dict)

    def outputs(self, rows: Any) -> np.ndarray:
        if not self.forecast:
            return super().outputs(rows)
        outputs = np.empty((rows.shape[0], self.head.n_outputs))
        for part in self.parts(rows):
            outputs[part.rows] = part.outputs
        return outputs

    def intervals(self, rows: Any, coverage: float) -> np.ndarray:
        assert isinstance(self.head, RegressionHead)
        bounds = np.empty((rows.shape[0], *self.head.interval_shape))
        for part in self.parts(rows):
            head = self.head
            sizes = np.ones(1)
            if part.is_forecast and self.forecast:
                head = replace(head, errors=self.forecast.errors)
                sizes = self.forecast.error_sizes(
                    part.values[self.forecast.column_index][part.rows]
                )
            margins = np.zeros(rows.shape[0])
            for index, margin in self.extrapolation_margins.items():
                margins += margin * self.encoder.column_encoders[index].excess(part.values[index])
            variances = np.zeros(part.outputs.shape)
            for index, deviations in self.unknown_deviations.items():
                variances[is_unknown(part.values[index][part.rows])] += deviations**2
            numbers, codes = self.encoder.covariates(part.inputs)
            widening = sizes, margins[part.rows], np.sqrt(variances)
            bounds[part.rows] = head.intervals(part.outputs, numbers + codes, coverage, *widening)
        return bounds

    def parts(self, rows: Any) -> Iterator[Part]:
        """Yield the rows up to the last training time and then the later ones, where any are."""
        values = self.encoder.read(rows)
        inputs = self.encoder.inputs_of(values, rows.shape[0])
        forecast = self.forecast
        if not forecast or not (is_later := forecast.is_later(values)).any():
            yield Part(slice(None), values, inputs, self._run(self.net, inputs))
            return
        if not is_later.all():
            earlier = take_inputs(inputs, ~is_later)
            yield Part(~is_later, values, earlier, self._run(self.net, earlier))
        later = forecast.inputs(take_inputs(inputs, is_later))
        times = values[forecast.column_index][is_later]
        series = forecast.series.of(values, rows.shape[0])[is_later]
        outputs = forecast.levelled(self._run(self.forecast_net or self.net, later), times, series)
        yield Part(is_later, values, later, outputs, is_forecast=True)

    def to_onnx(
        self, graph: Graph, sources: Sequence[Source], export: Exporter, coverage: float | None
    ) -> tuple[str, str | None]:
        values = self.encoder.onnx_read(graph, sources)
        X = later_X = self.encoder.onnx_inputs(graph, values)
        n_codes = len(self.encoder.layout.codes)
        width = len(self.encoder.layout.dense)
        outputs = export(self.net, X, (width,))
        if forecast := self.forecast:
            later_X = forecast.onnx_inputs(graph, X, n_codes, width)
            later = export(self.forecast_net or self.net, later_X, (width,))
            outputs = forecast.to_onnx(graph, values, outputs, later)
        if coverage is None:
            return outputs, None

        head = self.head
        assert isinstance(head, RegressionHead)
        term = Term(graph, outputs)
        widening = self._onnx_widening(graph, values, term)
        covariates = self._onnx_covariates(Term(graph, X), head)
        bounds = head.intervals(term, covariates, coverage, 1.0, *widening)
        if not forecast:
            return outputs, bounds.name
        head = replace(head, errors=forecast.errors)
        covariates = self._onnx_covariates(Term(graph, later_X), head)
        sizes = Term(graph, forecast.onnx_error_sizes(graph, values))[:, 0]
        later_bounds = head.intervals(term, covariates, coverage, sizes, *widening)
        is_later = forecast.onnx_is_later(graph, values)
        if len(head.interval_shape) > 1:
            is_later = graph("Unsqueeze", is_later, [2])
        return outputs, graph("Where", is_later, later_bounds.name, bounds.name)

    def _onnx_covariates(self, X: Term, head: RegressionHead) -> list[Term | None]:
        """Return the numbers and then the codes, but add nodes only for those that `head` uses."""
        layout = self.encoder.layout
        columns = np.roll(np.arange(len(layout.dense)), -len(layout.codes))  # X has codes first.
        used = {term.covariate for model in head.errors or () for term in model.all_terms}
        return [
            X[:, column].astype(np.float64) if covariate in used else None
            for covariate, column in enumerate(columns, start=1)  # The prediction is covariate 0.
        ]

    def _onnx_widening(
        self, graph: Graph, values: dict[int, str], outputs: Values
    ) -> tuple[Values, Values]:
        margins: Values = 0.0
        for index, margin in self.extrapolation_margins.items():
            column = self.encoder.column_encoders[index]
            margins += margin * column.excess(Term(graph, values[index]))
        variances: Values = np.zeros_like(outputs)
        for index, deviations in self.unknown_deviations.items():
            is_categorical = bool(self.encoder.column_encoders[index].known_categories())
            unknown: Values = Term(graph, onnx_is_unknown(graph, values[index], is_categorical))
            variances += np.where(unknown, deviations**2, 0.0)
        return margins, np.sqrt(variances)

    def _run(self, net: MemberNet, inputs: Inputs) -> np.ndarray:
        return module_outputs(net.module_, inputs, self.device)
