"""The classifier and the regressor for images."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.docstrings import SHARED_DOCS, documented
from sktorch_tab._estimators.input import Input, Job, Trained
from sktorch_tab._estimators.parameters import (
    Parameters,
    check_value,
    decided,
    is_auto,
    layer_sizes,
)
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._heads.head import Head, Outcome
from sktorch_tab._inputs.copies import find_copies, fingerprints
from sktorch_tab._inputs.encoder import Encoder
from sktorch_tab._inputs.image_modes import as_arrays, common_mode, has_pillow_images
from sktorch_tab._inputs.images import ImageEncoder, had_channels_last, read_images
from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._inputs.tables.target_means import Supervision
from sktorch_tab._storage.records import public
from sktorch_tab._training.augmentation import EndUndistorted, is_clearly_better, may_hide_target
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.inference import held_out_outputs
from sktorch_tab._training.mixing import Mixer
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.temporary_holdout import TemporaryHoldout, choose_holdout
from sktorch_tab._training.trainer import Plan, train
from sktorch_tab._training.user_callbacks import has_scheduler
from sktorch_tab.nn import ConvNet
from sktorch_tab.nn._convnet import POOLINGS, n_halvings
from sktorch_tab.nn._layers import INPUT_LIMIT

# For images of up to 32x32. Each doubling of the size adds a narrow layer in front.
CHANNELS = (16, 32, 64, 64, 64)
STEM_CHANNELS = 16
LEARNING_RATE = 0.002
WEIGHT_DECAY = 0.1
SMOOTHING = 0.01
BATCH_SIZE = 128
MIN_STEPS = 600
MIN_EPOCHS = 10
# In a smaller image, moving whole pixels changes a regressor's target too much.
MIN_DISTORTED_SIDE = 16
# Most images span few spreads, and the nearer a hot pixel is kept to them, the less it misleads.
MIN_INPUT_LIMIT = 4.0
# Most of a photograph's variance is in flat, grey areas, which would drown edges and colours.
FILTER_GAINS = {"flat_gain": 0.1, "grey_gain": 0.3}
# What is in an image is learnt before where it is, which takes far more examples.
GRID_GAINS = {"mean_gain": 0.3, "place_gain": 0.1}
# A training of fewer updates has no time for either, so its gains are nearer one.
GAIN_STEPS = 300
# The compensation has weights for each pair of outputs.
MAX_COMPENSATED_OUTPUTS = 256

SHARED_DOCS["image_parameters"] = """\
conv_channels : tuple of int or "auto", default="auto"
    The widths of the convolutions. "auto" follows the size of the images.
kernel_size : int, default=3
batch_norm : bool, default=True
pooling : {"grid", "mean", "max", None}, default="grid"
    Strides shrink the image, and "grid" then averages it to at most 4x4. "mean" and "max"
    keep one value a channel. None uses neither strides nor padding, and flattens.
augment : bool or "auto", default="auto"
    Whether the first 70% of the epochs turn, zoom, skew and shift each image a little. None is
    mirrored. A regressor learns how that moves its targets, and allows for it. "auto" is True,
    except for regression on images under 16 pixels a side, or where held-out rows show that a
    network without it is better, as when particular pixels decide the target.
image_shape : tuple of int, default=None
    The shape of one image, if `X` is flat rows.
channels : {"auto", "first", "last"}, default="auto"
    Where an image has its channels. "auto" takes the end that has at most four.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The dense layers after the pooling. "auto" is none.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out for stopping, calibration and intervals, as its first split says.
    "auto" keeps a fifth, and at most 500 images, out of the first 80% of the epochs, or a fifth
    out of all if `early_stopping` or `scoring` asks for it. After an explicit `cv`, the network
    is refitted on every row."""


class ImageParameters(Parameters):
    """What an estimator of images can be told besides."""

    conv_channels: Any = "auto"
    kernel_size: int = 3
    batch_norm: bool = True
    pooling: str | None = "grid"
    augment: bool | str = "auto"
    image_shape: Any = None
    channels: str = "auto"
    activation: str = "relu"


class ImageInput(Input):
    """Images, through a `ConvNet`."""

    module = ConvNet
    params: ImageParameters

    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
        check_value("pooling", self.params.pooling, [*POOLINGS])
        return find_copies([fingerprints(rows.X)], targets)

    def learn(
        self, rows: RawRows, supervision: Supervision | None, forecasts: bool
    ) -> tuple[ImageEncoder, Inputs]:
        self.channels = "last" if had_channels_last(rows.X) else "first"
        return ImageEncoder.learn(rows.X, rows.weights), {"X": rows.X}

    def arguments(self, encoder: ImageEncoder, head: Head, rows: EncodedRows) -> dict[str, Any]:
        stem = (STEM_CHANNELS,) * (n_halvings(encoder.shape[1:]) - 3)
        augment = bool(
            decided(
                self.params.augment,
                head.is_classifier or min(encoder.shape[1:]) >= MIN_DISTORTED_SIDE,
            )
        )
        is_movable = not head.is_classifier and head.n_outputs <= MAX_COMPENSATED_OUTPUTS
        return {
            "image_shape": list(encoder.shape),
            "center": encoder.center,
            "spread": encoder.spread,
            "conv_channels": layer_sizes(self.params.conv_channels, stem + CHANNELS),
            "kernel_size": int(self.params.kernel_size),
            "batch_norm": bool(self.params.batch_norm),
            "pooling": self.params.pooling,
            "hidden_layer_sizes": layer_sizes(self.params.hidden_layer_sizes, ()),
            "augment": augment,
            "compensate": augment and is_movable,
            "input_limit": min(max(2 * encoder.scaled_peak, MIN_INPUT_LIMIT), INPUT_LIMIT),
        }

    def build(self, job: Job) -> tuple[MemberNet, Mixer | None]:
        n_steps = job.plan.max_epochs * math.ceil(len(job.training) / job.plan.batch_size)
        return job.net(ConvNet, job.arguments | self._gains(n_steps)), None

    def train(self, job: Job, score: Callable[[np.ndarray], float] | None) -> Trained:
        """Train, and check on held-out rows that augmentation did no harm, if it was a guess."""
        held = job.held
        if held is None and is_auto(self.params.cv):
            held = choose_holdout(job.training, job.head, np.random.default_rng(job.seed))
        if held is None:
            return super().train(job, score)
        trained, module, outcome = self._validated(job, held, score)
        is_guess = is_auto(self.params.augment) and job.arguments["augment"]
        # A callback that ended the training wants no second one.
        was_ended = not job.held and len(trained.net.history) < job.plan.max_epochs
        device = job.plan.device
        if (
            not is_guess
            or was_ended
            or not may_hide_target(module, job.head, held, outcome, device)
        ):
            return trained

        # Checkpoints and logs must not come from a network that may be thrown away.
        schedulers = [callback for callback in job.plan.callbacks if has_scheduler([callback])]
        plain = replace(
            job,
            # The compensation's weights stay, so that a checkpoint fits either network.
            arguments=job.arguments | {"augment": False},
            plan=replace(job.plan, observer=None),
        )
        trial = replace(plain, plan=replace(plain.plan, callbacks=schedulers))
        rival, _, rival_outcome = self._validated(trial, held, score)
        if not is_clearly_better(job.head, rival_outcome, outcome):
            return trained
        return self._validated(plain, held, score)[0] if self.params.callbacks else rival

    def _validated(
        self, job: Job, held: EncodedRows, score: Callable[[np.ndarray], float] | None
    ) -> tuple[Trained, ConvNet, Outcome]:
        """Return a trained net, its last module that had not learnt `held`, and how that fares."""
        if job.held:
            trained = super().train(job, score)
            module = trained.net.module_
            return trained, module, _outcome(module, held, job.plan.device)
        net, _ = self.build(job)
        holdout = TemporaryHoldout(job.training, held, job.head, job.plan, job.seed)
        plan = replace(job.plan, callbacks=[holdout, *job.plan.callbacks])
        best_epoch, _ = train(net, plan, holdout.training, None)
        module = (holdout.snapshot or net).module_
        outcome = _outcome(module, held, plan.device)
        return Trained(net, job.plan, best_epoch, outcome), module, outcome

    def _gains(self, n_steps: int) -> dict[str, float]:
        """They change only how fast each weight is learnt, so they are the default optimizer's."""
        params = self.params
        if not is_auto(params.optimizer):
            return {}
        # Without normalisation, the first layer's output would just be faint.
        filters = FILTER_GAINS if params.batch_norm else {}
        gains = filters | (GRID_GAINS if params.pooling == "grid" else {})
        return {name: gain ** min(1, n_steps / GAIN_STEPS) for name, gain in gains.items()}

    def plan(self, encoder: Encoder, n_rows: int, device: str) -> Plan:
        plan = super().plan(encoder, n_rows, device)
        return replace(plan, callbacks=[*plan.callbacks, EndUndistorted()])

    def default_plan(self, encoder: ImageEncoder, n_rows: int) -> Plan:
        batch_size, n_batches = self.batches(n_rows, min(BATCH_SIZE, max(32, n_rows // 32)))
        return Plan(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(MIN_STEPS / n_batches)),
            warm_up=0.1,
            precision="bfloat16",
        )

    def resolved(self, encoder: ImageEncoder, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            "augment": arguments["augment"],
            "channels": self.channels,
            "conv_channels": tuple(arguments["conv_channels"]),
            "hidden_layer_sizes": tuple(arguments["hidden_layer_sizes"]),
        }


def _outcome(module: ConvNet, held: EncodedRows, device: str) -> Outcome:
    return Outcome(held_out_outputs(module, held, device), held.y, held.evidence)


class ImageEstimator(ImageParameters, NeuralEstimator):
    """Images in."""

    def _input(self) -> ImageInput:
        return ImageInput(self)

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        channels = self.channels
        if has_pillow_images(X):
            if reset:
                self.image_mode_ = common_mode(X)
            X = as_arrays(X, getattr(self, "image_mode_", None), getattr(self, "n_features_in_", 0))
            channels = "last"
        images = read_images(X, self.image_shape, channels)
        if reset:
            self.n_features_in_ = images[0].size
        return images

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


@documented
@public
class ImageClassifier(ImageEstimator, Classifier):
    """A convolutional network that classifies images.

    `X` has shape (samples, height, width), with or without an axis of channels after the
    samples or at the end, or is flat rows with `image_shape`. Pixels are uint8 or floats, on
    the same scale in `fit` and afterwards. A list of Pillow's images may have any modes.

    Parameters
    ----------
    <image_parameters>
    <class_weight>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of values in an image.
    image_mode_ : str
        The mode to which Pillow's images are converted, if `fit` was given such.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = ImageClassifier(image_shape=(8, 8), max_epochs=5, random_state=0)
    >>> model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9
    True
    """


@documented
@public
class ImageRegressor(ImageEstimator, Regressor):
    """A convolutional network that predicts one or several numbers from each image.

    `X` has shape (samples, height, width), with or without an axis of channels after the
    samples or at the end, or is flat rows with `image_shape`. Pixels are uint8 or floats, on
    the same scale in `fit` and afterwards. A list of Pillow's images may have any modes.
    `y` may be on any scale.

    Parameters
    ----------
    <loss_parameters>
    <image_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of values in an image.
    image_mode_ : str
        The mode to which Pillow's images are converted, if `fit` was given such.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().images
    >>> ink = X.sum(axis=(1, 2))
    >>> model = ImageRegressor(max_epochs=8, random_state=0)
    >>> model.fit(X[:500], ink[:500]).score(X[500:], ink[500:]) > 0.8
    True
    >>> model.predict_interval(X[500:503], coverage=0.9).shape
    (3, 2)
    """
