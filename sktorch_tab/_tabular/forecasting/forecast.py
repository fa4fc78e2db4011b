"""What a model knows about rows after its last training time."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sktorch_tab._heads.intervals import ErrorModel
from sktorch_tab._tabular.target_encoding.groupings import Grouping
from sktorch_tab._utils.onnx import Graph, onnx_bin_fractions
from sktorch_tab._utils.rows import Inputs
from sktorch_tab._utils.serialization import stored

# In a refresh, this many rows of a series move its level half of the way.
REFRESH_ROWS = 20


@stored("series")
@dataclass(frozen=True)
class Series:
    """Numbers a panel's series from 1 on by their `known` cells under some keys. 0 is any other."""

    keys: list[Grouping]
    known: np.ndarray

    def cells(self, read: dict[int, Any], n_rows: int) -> np.ndarray:
        """Return a number for each row's combination of groups."""
        cells = np.zeros(n_rows, np.int64)
        for key in self.keys:
            cells = cells * key.size + key.of(read[key.column_index])
        return cells

    def of(self, read: dict[int, Any], n_rows: int) -> np.ndarray:
        """Return each row's series."""
        cells = self.cells(read, n_rows)
        places = self.known.searchsorted(cells, "right")
        return places * (self.known[places - 1] == cells)

    def to_onnx(self, graph: Graph, read: dict[int, str], zeros: str) -> str:
        """Return what `of` gives, given a column of integer zeros."""
        cells = zeros
        for key in self.keys:
            cells = graph(
                "Add", graph("Mul", cells, key.size), key.to_onnx(graph, read[key.column_index])
            )
        return graph.look_up(cells, self.known, range(1, len(self.known) + 1), 0)


@stored("forecast")
@dataclass(frozen=True, kw_only=True)
class Forecast:
    """Later rows get some inputs fixed, and the outputs for those then get a level."""

    column_index: int  # The column of times.
    last: float  # The last time that was learnt from, in seconds.
    fixed: dict[int, float]  # The trend at its end, and the means of single days at nothing.
    series: Series
    ends: np.ndarray  # A factor and an offset on the network's outputs: (series, 2, outputs).
    times: np.ndarray  # At which the levels are stated. They stay flat beyond.
    added: np.ndarray  # Of shape (series, times, outputs), like `factors`.
    factors: np.ndarray  # Of the output's height above `zeros`.
    zeros: np.ndarray
    errors: list[ErrorModel] | None = None
    # The errors' variance doubles in the first of these, in seconds, and grows until the second.
    widening: tuple[float, float] = (np.inf, 0.0)

    def is_later(self, read: dict[int, Any]) -> np.ndarray:
        """Mark the rows that are forecasts."""
        return read[self.column_index] > self.last

    def inputs(self, inputs: Inputs) -> Inputs:
        """Return the inputs of later rows as the network takes them."""
        return with_fixed(inputs, self.fixed)

    def levelled(self, outputs: np.ndarray, times: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Return the network's outputs for later rows with their level."""
        place = np.interp(times, self.times, np.arange(len(self.times)))
        before = np.minimum(place.astype(int), len(self.times) - 2)
        share = (place - before)[:, None]
        added, factors = (
            table[series, before] * (1 - share) + table[series, before + 1] * share
            for table in (self.added, self.factors)
        )
        outputs = outputs * self.ends[series, 0] + self.ends[series, 1]
        return outputs + added + factors * np.maximum(outputs - self.zeros, 0)

    def error_sizes(self, times: np.ndarray) -> np.ndarray:
        """Return the factor by which the errors have grown at these times."""
        doubling, longest = self.widening
        return np.sqrt(1 + np.minimum(times - self.last, longest) / doubling)

    def rescaled(self, factor: Any, shift: Any) -> Self:
        """Return the forecast for a network whose outputs were rescaled, and that will learn on."""
        return replace(
            self,
            ends=np.stack(
                [self.ends[:, 0], self.ends[:, 1] * factor + (1 - self.ends[:, 0]) * shift], 1
            ),
            added=self.added * factor,
            zeros=self.zeros * factor + shift,
            errors=None,
        )

    def moved_on(
        self, times: np.ndarray, series: np.ndarray, pulls: np.ndarray, hessians: np.ndarray
    ) -> Self:
        """Return the forecast after later rows, whose loss has these pulls and curvatures."""
        sums, masses = np.zeros((2, len(self.added), pulls.shape[1]))
        np.add.at(sums, series, pulls)
        np.add.at(masses, series, hessians)
        prior = REFRESH_ROWS * hessians.mean(0)
        shared = sums.sum(0) / (masses.sum(0) + prior)
        own = (sums - masses * shared) / (masses + prior)
        return replace(self, last=float(times.max()), added=self.added + (shared + own)[:, None])

    def onnx_inputs(self, graph: Graph, X: str, n_codes: int, width: int) -> str:
        """Return what `inputs` gives, for a matrix that has the codes first."""
        is_fixed, values = np.zeros(width, bool), np.zeros(width, np.float32)
        places = [n_codes + place for place in self.fixed]
        is_fixed[places], values[places] = True, list(self.fixed.values())
        return graph("Where", is_fixed, values, X)

    def onnx_is_later(self, graph: Graph, read: dict[int, str]) -> str:
        """Return what `is_later` gives."""
        return graph("Greater", read[self.column_index], self.last)

    def onnx_error_sizes(self, graph: Graph, read: dict[int, str]) -> str:
        """Return what `error_sizes` gives, for the rows that are later."""
        doubling, longest = map(float, self.widening)
        ahead = graph("Clip", graph("Sub", read[self.column_index], self.last), 0.0, longest)
        return graph("Sqrt", graph("Add", graph("Div", ahead, doubling), 1.0))

    def to_onnx(self, graph: Graph, read: dict[int, str], usual: str, later: str) -> str:
        """Return the `usual` outputs, or for later rows the `later` ones with their level."""
        times = read[self.column_index]
        is_later = self.onnx_is_later(graph, read)
        times = graph("Where", is_later, times, self.last)
        zeros = graph("Mul", graph.cast(is_later, np.int64), 0)
        series = graph("Squeeze", self.series.to_onnx(graph, read, zeros), [1])
        ramps = graph("Unsqueeze", onnx_bin_fractions(graph, times, self.times), [2])

        def level(table: np.ndarray) -> str:
            rises = graph("Mul", ramps, graph("Gather", np.diff(table, axis=1), series))
            return graph(
                "Add",
                graph("Gather", table[:, 0], series),
                graph("ReduceSum", rises, [1], keepdims=0),
            )

        factors, offsets = (graph("Gather", self.ends[:, k], series) for k in (0, 1))
        later = graph("Add", graph("Mul", later, factors), offsets)
        height = graph("Max", graph("Sub", later, self.zeros), 0.0)
        change = graph("Add", level(self.added), graph("Mul", level(self.factors), height))
        return graph("Where", is_later, graph("Add", later, change), usual)


def with_fixed(inputs: Inputs, fixed: dict[int, float]) -> Inputs:
    """Return `inputs` with some of the numbers set to one value."""
    numbers = inputs["X"].copy()
    numbers[:, list(fixed)] = list(fixed.values())
    return inputs | {"X": numbers}
