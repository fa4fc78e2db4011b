"""The classifier for sequences."""

import math
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.docstrings import documented
from sktorch_tab._estimators.input import Input
from sktorch_tab._estimators.parameters import Parameters, check_value, is_auto, layer_sizes
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.copies import find_copies, fingerprints
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._inputs.sequences import SequenceEncoder, change_gains, read_sequences
from sktorch_tab._inputs.tables.target_means import Supervision
from sktorch_tab._storage.records import public
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.trainer import Plan
from sktorch_tab.nn import BiLSTM
from sktorch_tab.nn._bilstm import POOLINGS
from sktorch_tab.nn._layers import INPUT_LIMIT

CHANNELS = (32, 32, 32, 32)
# Convolutions halve a typical sequence until it has no more steps than this.
LSTM_STEPS = 64
LEARNING_RATE = 0.005
WEIGHT_DECAY = 0.1
DROPOUT = 0.2
SMOOTHING = 0.1
BATCH_SIZE = 24
# The budget is in updates. Beyond a small set's total of time steps, it grows with their root.
MIN_UPDATES = 250
SMALL_SET = 15_000
MIN_EPOCHS = 5


class SequenceParameters(Parameters):
    """What an estimator of sequences can be told besides."""

    hidden_size: int = 32
    n_layers: int = 1
    conv_channels: Any = "auto"
    pooling: str = "mean_max"
    augment: bool = True


class SequenceInput(Input):
    """Sequences, through a `BiLSTM`."""

    module = BiLSTM
    params: SequenceParameters

    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
        check_value("pooling", self.params.pooling, [*POOLINGS])
        return find_copies(
            [fingerprints(np.split(rows.X.packed().values, rows.X.lengths.cumsum()[:-1]))], targets
        )

    def learn(
        self, rows: RawRows, supervision: Supervision | None, forecasts: bool
    ) -> tuple[SequenceEncoder, Inputs]:
        encoder = SequenceEncoder.learn(rows.X, rows.weights, self.dtype)
        return encoder, encoder.encode(rows.X)

    def arguments(self, encoder: SequenceEncoder, head: Head, rows: EncodedRows) -> dict[str, Any]:
        n_halvings = max(0, math.ceil(math.log2(encoder.typical_length / LSTM_STEPS)))
        channels = layer_sizes(self.params.conv_channels, CHANNELS)
        if is_auto(self.params.conv_channels):
            channels += channels[-1:] * (n_halvings - len(channels))
        return {
            "n_features": len(encoder.scales),
            "hidden_size": int(self.params.hidden_size),
            "n_layers": int(self.params.n_layers),
            "conv_channels": channels,
            "n_halvings": n_halvings,
            "change_gains": change_gains(rows.inputs["X"]) if channels else None,
            "pooling": self.params.pooling,
            "hidden_layer_sizes": layer_sizes(self.params.hidden_layer_sizes, ()),
            "augment": bool(self.params.augment),
            "input_limit": INPUT_LIMIT,
        }

    def default_plan(self, encoder: SequenceEncoder, n_rows: int) -> Plan:
        batch_size, n_batches = self.batches(n_rows, max(BATCH_SIZE, min(n_rows // 100, 128)))
        n_updates = MIN_UPDATES * max(1, n_rows * encoder.typical_length / SMALL_SET) ** 0.5
        return Plan(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            dropout=DROPOUT,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(n_updates / n_batches)),
            warm_up=0.1,
            precision="float32",
        )

    def resolved(self, encoder: SequenceEncoder, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            "conv_channels": tuple(arguments["conv_channels"]),
            "hidden_layer_sizes": tuple(arguments["hidden_layer_sizes"]),
        }


class SequenceEstimator(SequenceParameters, NeuralEstimator):
    """Sequences in."""

    def _input(self) -> SequenceInput:
        return SequenceInput(self)

    def _read(self, X: Any, *, reset: bool) -> Ragged:
        sequences = read_sequences(X)
        n_features = sequences.shape[2]
        if reset:
            self.n_features_in_ = n_features
        elif n_features != self.n_features_in_:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Its shape is (samples, steps, features)."
            )
        return sequences

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


@documented
@public
class SequenceClassifier(SequenceEstimator, Classifier):
    """A bidirectional LSTM behind convolutions, which classifies sequences of any lengths.

    `X` has shape (samples, steps, features), or (samples, steps) for one feature, with short
    sequences padded at the end with NaN. It may also be a list of arrays of unequal length. NaN
    inside a sequence is a gap. Features are scaled from the training data.

    Parameters
    ----------
    hidden_size : int, default=32
        The units of the LSTM in each direction.
    n_layers : int, default=1
        The layers of the LSTM.
    conv_channels : tuple of int or "auto", default="auto"
        The widths of the convolutions in front, or `()` for none. They halve long sequences.
    pooling : {"mean_max", "mean", "max", "last"}, default="mean_max"
        How the steps are summed up. "last" takes each direction's final state.
    augment : bool, default=True
        Whether training stretches, shifts and rescales each sequence a little.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The dense layers after the pooling. "auto" is none.
    <class_weight>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of features at each step.

    Examples
    --------
    >>> import numpy as np
    >>> rising = [np.linspace(0, 1, length) for length in range(10, 20)]
    >>> X, y = rising + [x[::-1] for x in rising], ["up"] * 10 + ["down"] * 10
    >>> model = SequenceClassifier(max_epochs=40, random_state=0).fit(X, y)
    >>> model.predict([np.linspace(0, 1, 25)]).tolist()
    ['up']
    """


@documented
@public
class SequenceRegressor(SequenceEstimator, Regressor):
    """Predicts numbers from sequences."""
