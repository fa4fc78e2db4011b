"""Sequences of any lengths as the scaled steps that `BiLSTM` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.encoder import Encoder
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._inputs.scales import MAX_SCALED, Scale, scale_in_onnx
from sktorch_tab._inputs.winsorizing import winsorized
from sktorch_tab._storage.records import stored

MAX_STEPS = 100_000
# Beyond its training range by this many deviations, a feature counts as no more extreme.
_MARGIN = 10.0
_MAX_GAIN = 20.0


def read_sequences(X: Any) -> Ragged:
    """Return the steps of each sequence, of shape (steps, features), without their padding."""
    if isinstance(X, Ragged):
        return X
    if isinstance(X, list | tuple | pd.Series) or (
        isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    ):
        sequences = _from_list(list(X))
    else:
        array = _numbers(X, ensure_2d=True)
        if array.ndim > 3:
            raise ValueError(f"X must have shape (samples, steps, features). Got {array.shape}.")
        lengths = np.full(len(array), array.shape[1])
        sequences = Ragged.from_lengths(array.reshape(lengths.sum(), -1), lengths, np.nan)
    present = np.flatnonzero(~np.isnan(sequences.values).all(1))
    last = np.r_[-1, present][present.searchsorted(sequences.starts + sequences.lengths)]
    lengths = last + 1 - sequences.starts
    if lengths.min() < 1:
        raise ValueError(f"Sequence {lengths.argmin()} of X is empty, or holds only NaN.")
    if lengths.max() > MAX_STEPS:
        raise ValueError(
            f"Sequence {lengths.argmax()} of X has {lengths.max():,} steps; the limit is "
            f"{MAX_STEPS:,}. Cut it into windows, or resample it."
        )
    return Ragged(sequences.values, sequences.starts, lengths, np.nan)


@stored("sequences")
@dataclass(frozen=True)
class SequenceEncoder(Encoder):
    """The scale of each feature, or None for one that never varied."""

    scales: list[Scale | None]
    dtype: str
    typical_length: float

    @classmethod
    def learn(cls, sequences: Ragged, weights: np.ndarray | None, dtype: str) -> Self:
        """Find the mean and the deviation of each feature, with its far values pulled in."""
        step_weights = None if weights is None else np.repeat(weights, sequences.lengths)
        scales = []
        for values in sequences.packed().values.T:
            usual = winsorized(values.astype(np.float64), step_weights, sequences.lengths)
            scale = Scale.learn(usual, step_weights, "standard", 0)
            scales.append(scale and _covering(replace(scale, low=0.0, high=0.0), values))
        return cls(scales, dtype, float(np.median(sequences.lengths)))

    def widened(self, sequences: Ragged) -> Self:
        """Return a copy whose range covers `sequences` too. Centres and spreads stay."""
        features = zip(self.scales, sequences.packed().values.T, strict=True)
        return replace(self, scales=[scale and _covering(scale, x) for scale, x in features])

    def encode(self, sequences: Ragged) -> Inputs:
        """Return the sequences scaled, with their gaps kept."""
        packed = sequences.packed()
        scaled = np.zeros(packed.values.shape, self.dtype)
        for feature, scale in enumerate(self.scales):
            if scale:
                scaled[:, feature] = scale.apply(packed.values[:, feature].astype(np.float64))
        scaled[np.isnan(packed.values)] = np.nan
        return {"X": Ragged.from_lengths(scaled, packed.lengths, np.nan)}

    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, tuple[None, int]]:
        scales = [replace(scale or Scale(low=0, high=0), fill=np.nan) for scale in self.scales]
        X = graph.input("X", "sequences", np.float64, "steps", len(scales))
        return scale_in_onnx(graph, X, scales), (None, len(scales))


def change_gains(scaled: Ragged) -> list[float]:
    """Return for each feature the factor that brings its changes from step to step near one."""
    scaled = scaled.packed()
    changes = np.diff(scaled.values, axis=0, prepend=np.nan)
    changes[scaled.starts] = np.nan
    usual = np.stack([winsorized(x.astype(np.float64), None, scaled.lengths) for x in changes.T], 1)
    mean_square = np.nansum(usual**2, 0) / np.maximum(np.isfinite(usual).sum(0), 1)
    return (np.maximum(mean_square, _MAX_GAIN**-2) ** -0.5).tolist()


def _covering(scale: Scale, values: np.ndarray) -> Scale:
    """Return `scale` with a range that holds `values` and a margin."""
    if np.isnan(values).all():
        return scale
    ends = float(np.nanmin(values)), float(np.nanmax(values))
    low, high = ((end - scale.center) / scale.spread for end in ends)
    return replace(
        scale,
        low=max(min(scale.low, low - _MARGIN), -MAX_SCALED),
        high=min(max(scale.high, high + _MARGIN), MAX_SCALED),
    )


def _from_list(items: list[Any]) -> Ragged:
    arrays = [np.asarray(item) for item in items]
    if not arrays or any(array.ndim not in (1, 2) for array in arrays):
        raise ValueError(
            "X must hold sequences of shape (steps, features) or (steps,). Reshape your data: "
            "a single sequence goes in a list of its own."
        )
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    if len(widths := sorted({array.shape[1] for array in arrays})) > 1:
        raise ValueError(
            f"The sequences in X differ in their number of features: {widths[:5]}. Each must "
            "have shape (steps, features); transpose them if the steps come last."
        )
    values = _numbers(np.concatenate(arrays), ensure_2d=False)
    return Ragged.from_lengths(values, np.array([len(array) for array in arrays]), np.nan)


def _numbers(X: Any, ensure_2d: bool) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    elif isinstance(X, np.ndarray) and X.dtype == object:
        X = np.where(pd.isna(X), np.nan, X)
    return check_array(
        X,
        dtype=(np.float64, np.float32),
        ensure_all_finite="allow-nan",
        ensure_2d=ensure_2d,
        allow_nd=True,
        input_name="X",
    )
