"""The classifier for sequences."""

import math
from dataclasses import dataclass
from typing import Any

from sklearn.utils import Tags

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.parameters import check_value, documented, is_auto, layer_sizes
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.rows import Inputs, Ragged
from sktorch_tab._inputs.sequences import SequenceEncoder, change_gains, read_sequences
from sktorch_tab._training.batches import Rows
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
RULES = [("convs.[1-9]*.conv.weight", "muon"), ("*weight_[ih]h*", "adamw")]


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class SequenceClassifier(Classifier):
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

    hidden_size: int = 32
    n_layers: int = 1
    conv_channels: Any = "auto"
    pooling: str = "mean_max"
    augment: bool = True

    _module_class = BiLSTM

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_value("pooling", self.pooling, [*POOLINGS])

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

    def _learn_encoder(self, sample: Sample, supervision: Supervision | None) -> tuple[Any, Inputs]:
        encoder = SequenceEncoder.learn(sample.X, sample.weights, self._input_dtype)
        return encoder, encoder.encode(sample.X)

    def _module_arguments(self, rows: Rows) -> dict[str, Any]:
        n_halvings = max(0, math.ceil(math.log2(self._encoder.typical_length / LSTM_STEPS)))
        channels = layer_sizes(self.conv_channels, CHANNELS)
        if is_auto(self.conv_channels):
            channels += channels[-1:] * (n_halvings - len(channels))
        return {
            "n_features": len(self._encoder.scales),
            "hidden_size": int(self.hidden_size),
            "n_layers": int(self.n_layers),
            "conv_channels": channels,
            "n_halvings": n_halvings,
            "change_gains": change_gains(rows.inputs["X"]) if channels else None,
            "pooling": self.pooling,
            "hidden_layer_sizes": layer_sizes(self.hidden_layer_sizes, ()),
            "augment": bool(self.augment),
            "input_limit": INPUT_LIMIT,
        }

    def _default_plan(self, n_rows: int) -> Plan:
        batch_size, n_batches = self._batches(n_rows, max(BATCH_SIZE, min(n_rows // 100, 128)))
        n_updates = MIN_UPDATES * max(1, n_rows * self._encoder.typical_length / SMALL_SET) ** 0.5
        return Plan(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            dropout=DROPOUT,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(n_updates / n_batches)),
            warm_up=0.1,
            rules=RULES,
            precision="float32",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags
