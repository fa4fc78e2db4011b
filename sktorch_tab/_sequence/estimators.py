"""The classifier and the regressor for sequences."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.docstrings import documented
from sktorch_tab._core.predictors import Classifier, Regressor
from sktorch_tab._sequence.backend import SequenceBackend, SequenceParameters
from sktorch_tab._sequence.encoder import channel_names, read_sequences
from sktorch_tab._utils.rows import Ragged
from sktorch_tab._utils.serialization import public


class SequenceEstimator(SequenceParameters, NeuralEstimator):
    """What the classifier and the regressor share: they check their input as sequences."""

    def _backend(self) -> SequenceBackend:
        return SequenceBackend(self)

    def _read(self, X: Any, *, reset: bool) -> Ragged:
        if reset and (found := channel_names(X, self.channels)):
            self.feature_names_in_ = np.array(found, object)
        names = list(getattr(self, "feature_names_in_", ()))
        sequences = read_sequences(X, self.channels, names)
        n_features = sequences.shape[2]
        if reset:
            self.n_features_in_ = n_features
        elif n_features != self.n_features_in_:
            axes = "features, steps" if self.channels == "first" else "steps, features"
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Its shape is (samples, {axes})."
            )
        return sequences

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


@documented
@public
class SequenceClassifier(SequenceEstimator, Classifier):
    """Classifies sequences of any lengths, by fixed kernels and, where it pays, a learnt network.

    `X` has shape (samples, steps, features), or (samples, steps) for one feature, with short
    sequences padded at the end with NaN. It may also be a list of arrays of unequal length. NaN
    inside a sequence is filled in. Features are scaled from the training data. In a list of
    frames, they are matched by name.

    The kernels are random filters, on whose outputs a ridge regression is solved directly. If that
    is all, `history_` has one row. The learnt network is convolutions and a bidirectional LSTM.
    `architecture` chooses between them, and `resolved_params_` reports the choice.

    Parameters
    ----------
    <class_weight>
    <sequence_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of features at each step.
    feature_names_in_ : ndarray of str
        Their names, if the sequences were frames.

    Examples
    --------
    >>> import numpy as np
    >>> rising = [np.linspace(0, 1, length) for length in range(10, 20)]
    >>> X, y = rising + [x[::-1] for x in rising], ["up"] * 10 + ["down"] * 10
    >>> SequenceClassifier(random_state=0).fit(X, y).predict([np.linspace(0, 1, 25)]).tolist()
    ['up']
    """


@documented
@public
class SequenceRegressor(SequenceEstimator, Regressor):
    """Predicts numbers from sequences, with intervals from leave-one-out errors.

    `X`, the kernels and the learnt network are as for `SequenceClassifier`. `y` is one or several
    numbers for each sequence, on any scale.

    Parameters
    ----------
    <loss_parameters>
    <sequence_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of features at each step.
    feature_names_in_ : ndarray of str
        Their names, if the sequences were frames.

    Examples
    --------
    >>> import numpy as np
    >>> rates = np.linspace(0.2, 1, 60)
    >>> X = np.sin(np.outer(rates, np.arange(50)))
    >>> model = SequenceRegressor(random_state=0).fit(X, rates)
    >>> model.predict([np.sin(0.5 * np.arange(50))]).round(1)
    array([0.5])
    """
