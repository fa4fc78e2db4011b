"""Reading sequences of any lengths, and scaling their features.

If a feature's offset or scale varies widely between sequences, one scale would flatten it. It is
standardised within each sequence instead, as in instance normalisation, by its median and a
quantile of its absolute deviations. The median and the logarithm of that scale are appended as
two more features, so no information is lost.
"""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from sktorch_tab._core.model import Encoder
from sktorch_tab._utils.onnx import Graph, Source, Term, Values
from sktorch_tab._utils.rows import Inputs, Ragged, is_list
from sktorch_tab._utils.scales import MAX_SCALED, Scale, scale_in_onnx, stacked, winsorized
from sktorch_tab._utils.serialization import stored

# The quantile of the absolute deviations that serves as the scale. It ignores a few outliers.
SCALE_QUANTILE = 0.9
# A feature is scaled per sequence if, from the 10th to the 90th percentile of the sequences, its
# offset differs by more than this many typical scales, or its scale by more than this factor.
MAX_OFFSET_RANGE = 12.0
MAX_SCALE_RATIO = 300.0
# Sequences shorter than this are too short to estimate a scale from.
MIN_STEPS = 4
# The scale of a constant sequence, as a fraction of the 10th percentile of the scales.
MIN_SCALE = 0.01


@stored("own scale")
@dataclass(frozen=True)
class OwnScale:
    """A feature that is scaled per sequence, and the bounds on that scale.

    The bounds are equal if only the offsets vary, so that the network still sees the amplitude.
    """

    feature: int
    smallest: float
    largest: float


def find_own_scales(sequences: Ragged) -> list[OwnScale]:
    """Return the features that need a scale for each sequence."""
    if np.median(sequences.lengths) < MIN_STEPS:
        return []
    chunks = [_offset_and_scale(chunk.padded()) for chunk in sequences.chunks()]
    offsets, scales = (np.concatenate(part)[:, 0].T for part in zip(*chunks, strict=True))
    found = []
    for feature, (offset, scale) in enumerate(zip(offsets, scales, strict=True)):
        if (varies := scale > 0).mean() > 0.5:
            low, high = np.quantile(offset[varies], [0.1, 0.9])
            small, typical, large = np.quantile(scale[varies], [0.1, 0.5, 0.9])
            if large > MAX_SCALE_RATIO * small:
                found.append(OwnScale(feature, float(MIN_SCALE * small), sys.float_info.max))
            elif high - low > MAX_OFFSET_RANGE * typical:
                found.append(OwnScale(feature, float(typical), float(typical)))
    return found


def expanded(sequences: Ragged, scales: Sequence[OwnScale]) -> np.ndarray:
    """Return all steps end to end in float64, with the offsets and log scales as more features."""
    values = sequences.packed().values.astype(np.float64)
    if not scales:
        return values
    features = [scale.feature for scale in scales]
    statistics = _offset_and_scale(sequences.padded()[..., features])
    offset, scale = (part[:, 0].repeat(sequences.lengths, 0) for part in statistics)
    values[:, features], *added = _standardized(values[:, features], offset, scale, scales)
    return np.concatenate([values, *added], axis=1)


def onnx_expanded(graph: Graph, X: str, scales: Sequence[OwnScale], n_features: int) -> str:
    """Return what `expanded` gives, in the shape (rows, steps, features)."""
    features = [scale.feature for scale in scales]
    padded: Values = Term(graph, X)
    chosen = padded[:, :, features]
    standardized, *added = _standardized(chosen, *_offset_and_scale(chosen), scales)
    # ONNX cannot assign to a slice, so the standardised features are appended and then selected.
    order = np.arange(n_features + 2 * len(scales))
    order[features] = len(order) + np.arange(len(scales))
    joined: Values = np.concatenate([padded, *added, standardized], axis=2)
    return joined[:, :, order].name


def _standardized(
    values: Values, offset: Values, scale: Values, bounds: Sequence[OwnScale]
) -> tuple[Values, Values, Values]:
    """Return the standardised values, the offsets and the log scales, all NaN where missing."""
    scale = scale.clip([own.smallest for own in bounds], [own.largest for own in bounds])
    standardized = (values - offset) / scale
    nan_if_missing = 0 * standardized
    return standardized, offset + nan_if_missing, np.log(scale) + nan_if_missing


def _offset_and_scale(padded: Values) -> tuple[Values, Values]:
    """Return both in shape (rows, 1, features). They are NaN where a feature has no values."""
    last = np.maximum((~np.isnan(padded)).sum(1, keepdims=True) - 1, 0)

    def quantiles(values: Values, *probabilities: float) -> list[Values]:
        ordered = np.sort(values, axis=1)
        return [np.take_along_axis(ordered, (last * p).astype(int), 1) for p in probabilities]

    padded = padded if isinstance(padded, Term) else padded.astype(np.float64, copy=False)
    (median,) = quantiles(padded, 0.5)
    scale, largest = quantiles(np.abs(padded - median), SCALE_QUANTILE, 1.0)
    return median, np.where(scale > 0, scale, largest)


MAX_STEPS = 100_000
# A scaled feature is clipped this many standard deviations beyond its training range.
_MARGIN = 10.0
_MAX_CHANGE_GAIN = 20.0
# Scales are learnt from about this many steps, but from no fewer sequences than `_MIN_SAMPLE`.
_SAMPLE_STEPS = 2**18
_MIN_SAMPLE = 32
# With this many features or more, and at least twice as many as steps, X looks transposed.
_MANY_FEATURES = 8


def read_sequences(X: Any, channels: str = "auto", names: Sequence[str] = ()) -> Ragged:
    """Return the steps of each sequence, of shape (steps, features), without their padding.

    Of a frame with named channels, those in `names` are taken, in that order.
    """
    if isinstance(X, Ragged):
        return X
    if is_list(X):
        items = [_by_name(item, row, names, channels) for row, item in enumerate(X)]
        sequences = _from_list(items, channels)
    else:
        array = _numbers(X)
        if array.ndim > 3:
            raise ValueError(f"X must have shape (samples, steps, features). Got {array.shape}.")
        array = array.swapaxes(1, -1) if channels == "first" else array
        lengths = np.full(len(array), array.shape[1])
        sequences = Ragged.from_lengths(array.reshape(lengths.sum(), -1), lengths, np.nan)
    lengths = _lengths(sequences)
    if lengths.min() < 1:
        raise ValueError(f"Sequence {lengths.argmin()} of X is empty, or holds only NaN.")
    if lengths.max() > MAX_STEPS:
        raise ValueError(
            f"Sequence {lengths.argmax()} of X has {lengths.max():,} steps; the limit is "
            f"{MAX_STEPS:,}. Cut it into windows, or resample it."
        )
    return Ragged(sequences.values, sequences.starts, lengths, np.nan)


def channel_names(X: Any, channels: str) -> list[str]:
    """Return all names that the frames in `X` give their channels, in order of appearance."""
    each = [_names(item, channels) for item in X] if is_list(X) else []
    if any(len(set(names)) < len(names) for names in each):
        return []  # A name that repeats identifies no channel.
    return list(dict.fromkeys(name for names in each for name in names))


def warn_if_transposed(sequences: Ragged) -> None:
    """Warn if the axes of steps and features seem to be swapped."""
    _, n_steps, n_features = sequences.shape
    if n_features >= max(_MANY_FEATURES, 2 * n_steps):
        warnings.warn(
            f"X was read as (samples, steps, features), with {n_steps} steps of {n_features} "
            "features. If it is (samples, features, steps), as aeon and sktime have it, set "
            "channels='first'. If not, channels='last' confirms it.",
            UserWarning,
            stacklevel=2,
        )


@stored("sequences")
@dataclass(frozen=True)
class SequenceEncoder(Encoder):
    """The scale of each feature, or None for a constant one.

    Each entry of `own` appends two features, for a channel that is also scaled per sequence.
    """

    scales: list[Scale | None]
    dtype: str
    typical_length: float
    own: list[OwnScale] = field(default_factory=list)
    channels_first: bool = False

    @classmethod
    def learn(
        cls, sequences: Ragged, weights: np.ndarray | None, dtype: str, channels_first: bool
    ) -> Self:
        """Find the mean and the standard deviation of each feature, after winsorising it."""
        rows = _sample(sequences)
        some = sequences[rows]
        own = find_own_scales(some)
        step_weights = None if weights is None else np.repeat(weights[rows], some.lengths)
        features = np.concatenate([expanded(chunk, own) for chunk in some.chunks()]).T
        scales = []
        for values, ends in zip(features, _ends(sequences, own).T, strict=True):
            usual = winsorized(values, step_weights, some.lengths)
            scale = Scale.learn(usual, step_weights, "standard", 0)
            # What is constant in the sample may vary in other rows.
            scale = scale or Scale.learn(ends, None, "standard", 0)
            scales.append(scale and _covering(replace(scale, low=0.0, high=0.0), ends))
        return cls(scales, dtype, float(np.median(sequences.lengths)), own, channels_first)

    def widened(self, sequences: Ragged) -> Self:
        """Return a copy whose range covers `sequences` too. Centres and spreads stay."""
        features = zip(self.scales, _ends(sequences, self.own).T, strict=True)
        return replace(self, scales=[scale and _covering(scale, x) for scale, x in features])

    def encode(self, sequences: Ragged) -> Inputs:
        """Return the scaled sequences. Missing values stay NaN."""
        scale = stacked(self._scales)
        start = 0
        scaled = np.empty((sequences.lengths.sum(), len(self.scales)), self.dtype)
        for chunk in sequences.chunks():
            values = scale.apply(expanded(chunk, self.own))
            scaled[start : start + len(values)] = values
            start += len(values)
        return {"X": Ragged.from_lengths(scaled, sequences.lengths, np.nan)}

    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, tuple[None, int]]:
        n_features = len(self.scales) - 2 * len(self.own)
        if self.channels_first:
            X = graph.input("X", "sequences, channels first", np.float64, n_features, "steps")
            X = graph("Transpose", X, perm=[0, 2, 1])
        else:
            X = graph.input("X", "sequences", np.float64, "steps", n_features)
        X = onnx_expanded(graph, X, self.own, n_features) if self.own else X
        return scale_in_onnx(graph, X, self._scales), (None, len(self.scales))

    @property
    def _scales(self) -> list[Scale]:
        return [replace(scale or Scale(low=0, high=0), fill=np.nan) for scale in self.scales]


def change_gains(scaled: Ragged) -> list[float]:
    """Return for each feature the factor that gives its first differences a mean square of one."""
    scaled = scaled[_sample(scaled)].packed()
    changes = np.diff(scaled.values, axis=0, prepend=np.nan)
    changes[scaled.starts] = np.nan
    usual = np.stack([winsorized(x.astype(np.float64), None, scaled.lengths) for x in changes.T], 1)
    mean_square = np.nansum(usual**2, 0) / np.maximum(np.isfinite(usual).sum(0), 1)
    return (np.maximum(mean_square, _MAX_CHANGE_GAIN**-2) ** -0.5).tolist()


def _sample(sequences: Ragged) -> np.ndarray:
    n_rows = max(_MIN_SAMPLE, int(_SAMPLE_STEPS / sequences.lengths.mean()))
    return np.sort(np.random.default_rng(0).permutation(len(sequences))[:n_rows])


def _ends(sequences: Ragged, own: list[OwnScale]) -> np.ndarray:
    """Return each chunk's minimum and maximum of each feature, as rows."""
    chunks = (expanded(chunk, own) for chunk in sequences.chunks())
    return np.array([end.reduce(values) for values in chunks for end in (np.fmin, np.fmax)])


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


def _lengths(sequences: Ragged) -> np.ndarray:
    """Return the number of steps in each sequence, up to the last that is not all NaN."""
    presents = (~np.isnan(chunk.padded()).all(2) for chunk in sequences.chunks())
    return np.concatenate([(p * np.arange(1, p.shape[1] + 1)).max(1) for p in presents])


def _names(item: Any, channels: str) -> list[str]:
    """Return the names of a frame's channels. As in scikit-learn, only strings are names."""
    labels: list[Any] = []
    if isinstance(item, pd.DataFrame):
        labels = list(item.index if channels == "first" else item.columns)
    elif channels != "first" and nw.dependencies.is_into_dataframe(item):
        labels = nw.from_native(item, eager_only=True).columns
    return labels if all(isinstance(label, str) for label in labels) else []


def _by_name(item: Any, row: int, names: Sequence[str], channels: str) -> Any:
    """Return the channels `names` of a sequence, or all of it if either side has no names."""
    own = _names(item, channels) if names else []
    if not own or own == list(names):
        return item
    if missing := [name for name in names if name not in own]:
        raise ValueError(
            f"Sequence {row} of X lacks the channels {missing[:10]}. It has {own[:10]}. Channels "
            "are matched by name, so rename them, or add those that were not recorded as NaN."
        )
    if repeated := [name for name in names if own.count(name) > 1]:
        raise ValueError(f"Sequence {row} of X has several channels named {repeated[0]!r}.")
    indices = [own.index(name) for name in names]
    if isinstance(item, pd.DataFrame):
        return item.take(indices, axis=0 if channels == "first" else 1)
    return nw.from_native(item, eager_only=True)[:, indices].to_numpy()


def _from_list(items: list[Any], channels: str) -> Ragged:
    arrays = [np.asarray(item) for item in items]
    if not arrays or any(array.ndim not in (1, 2) for array in arrays):
        raise ValueError(
            "X must hold sequences of shape (steps, features) or (steps,). Reshape your data: "
            "a single sequence goes in a list of its own."
        )
    arrays = [array.T for array in arrays] if channels == "first" else arrays
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    if len(widths := sorted({array.shape[1] for array in arrays})) > 1:
        raise ValueError(
            f"The sequences in X differ in their number of features: {widths[:5]}. Each must "
            "have shape (steps, features). If the steps come last, transpose them or set "
            "channels='first'."
        )
    values = _numbers(np.concatenate(arrays))
    return Ragged.from_lengths(values, np.array([len(array) for array in arrays]), np.nan)


def _numbers(X: Any) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    elif isinstance(X, np.ndarray) and X.dtype == object:
        X = np.where(pd.isna(X), np.nan, X)
    return check_array(
        X,
        dtype=(np.float64, np.float32),
        ensure_all_finite="allow-nan",
        allow_nd=True,
        input_name="X",
    )
