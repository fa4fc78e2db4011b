"""What every kind of input has learnt by the end of `fit`.

The description of a fitted model, which predictions, reports, files and graphs all read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from sktorch_tab._core.encoder import Encoder
from sktorch_tab._heads.head import Head
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.forecasting.forecast import Forecast
from sktorch_tab._tabular.inspection.importances import is_unknown
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.net import MemberNet
from sktorch_tab._utils.rows import Inputs, take_inputs
from sktorch_tab._utils.serialization import stored


@stored("notes")
@dataclass(frozen=True, kw_only=True)
class FitReport:
    """How a model came about. No prediction depends on this."""

    history: pd.DataFrame
    best_epoch: int
    device: str
    resolved: dict[str, Any]  # What each "auto" became.
    fixed: dict[str, str]  # The parameters that `partial_fit` cannot follow if they change.
    is_settled: bool  # Whether it started with `fit`, rather than as a stream.
    importances: np.ndarray | None = None


@dataclass(frozen=True)
class Part:
    """Some rows of a request, which one network answers."""

    rows: np.ndarray | slice
    read: dict[int, Any]  # Of all the rows, if they are a table.
    inputs: Inputs
    outputs: np.ndarray
    is_later: bool = False


@dataclass(frozen=True)
class Model:
    """An encoder makes inputs of rows, a net outputs of those, and a head answers of those."""

    encoder: Encoder
    net: MemberNet
    head: Head
    notes: FitReport
    device: str = "cpu"  # Where it predicts.
    average: Any = None  # The state of the weight average, for the next `partial_fit`.
    forecast: Forecast | None = None
    later_net: MemberNet | None = None  # For the rows of `forecast`, unless `net` serves them too.
    # For each reading, the spreads of the target by which a range's width beyond it may be off.
    reaches: dict[int, float] = field(default_factory=dict)
    # For some readings, how far each output may be off where the value is unknown.
    unknown_deviations: dict[int, np.ndarray] = field(default_factory=dict)

    def outputs(self, rows: Any) -> np.ndarray:
        """Return the outputs for rows that were read, of shape (rows, outputs)."""
        if not self.forecast:
            return self._outputs(self.net, self.encoder.encode(rows))
        outputs = np.empty((rows.shape[0], self.head.n_outputs))
        for part in self.parts(rows):
            outputs[part.rows] = part.outputs
        return outputs

    def intervals(self, rows: Any, coverage: float) -> np.ndarray:
        """Return the bounds of a regressor."""
        head, bounds, places = self.head, [], []
        assert isinstance(head, RegressionHead)
        for part in self.parts(rows):
            own, sizes, margins = head, np.ones(1), np.zeros(rows.shape[0])
            if part.is_later and self.forecast:
                own = replace(head, errors=self.forecast.errors)
                sizes = self.forecast.error_sizes(part.read[self.forecast.reading][part.rows])
            for place, reach in self.reaches.items():
                excess = cast(TableEncoder, self.encoder).readings[place].excess(part.read[place])
                margins += reach * excess
            variances = np.zeros(part.outputs.shape)
            for place, deviations in self.unknown_deviations.items():
                variances[is_unknown(part.read[place][part.rows])] += deviations**2
            numbers, codes = self.encoder.covariates(part.inputs)
            widening = sizes, margins[part.rows], np.sqrt(variances)
            bounds.append(own.intervals(part.outputs, [*numbers, *codes], coverage, *widening))
            places.append(np.arange(rows.shape[0])[part.rows])
        return np.concatenate(bounds)[np.argsort(np.concatenate(places))]

    def parts(self, rows: Any) -> Iterator[Part]:
        """Yield the rows inside the training span, and then the later ones, if there are such."""
        if not isinstance(self.encoder, TableEncoder):
            inputs = self.encoder.encode(rows)
            yield Part(slice(None), {}, inputs, self._outputs(self.net, inputs))
            return
        read, forecast = self.encoder.read(rows), self.forecast
        inputs = self.encoder.inputs_of(read, rows.shape[0])
        if not forecast or not (is_later := forecast.is_later(read)).any():
            yield Part(slice(None), read, inputs, self._outputs(self.net, inputs))
            return
        if not is_later.all():
            usual = take_inputs(inputs, ~is_later)
            yield Part(~is_later, read, usual, self._outputs(self.net, usual))
        later = forecast.inputs(take_inputs(inputs, is_later))
        times, series = read[forecast.reading], forecast.series.of(read, rows.shape[0])
        outputs = self._outputs(self.later_net or self.net, later)
        yield Part(
            is_later,
            read,
            later,
            forecast.levelled(outputs, times[is_later], series[is_later]),
            is_later=True,
        )

    def _outputs(self, net: MemberNet, inputs: Inputs) -> np.ndarray:
        return module_outputs(net.module_, inputs, self.device)
