"""What images decide in a fit: their encoder, their network and its training."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sktorch_tab._core.backend import Backend, Inspection, Trained, TrainingData, TrainingRun
from sktorch_tab._core.model import Encoder
from sktorch_tab._core.parameters import (
    Parameters,
    check_value,
    decided,
    is_auto,
    layer_sizes,
)
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._image.encoder import (
    ImageEncoder,
    had_channels_last,
)
from sktorch_tab._image.nn.convnet import POOLINGS, ConvNet, n_halvings
from sktorch_tab._image.training import (
    StopAugmenting,
    TemporaryHoldout,
    choose_holdout,
    is_clearly_better,
    may_hide_target,
)
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._layers.tensors import INPUT_LIMIT
from sktorch_tab._training.callbacks.user import has_scheduler
from sktorch_tab._training.inference import held_out_outputs
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.trainer import TrainingConfig
from sktorch_tab._utils.duplicates import find_duplicates, fingerprints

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


class ImageParameters(Parameters):
    """The further parameters of the image estimators."""

    conv_channels: Any = "auto"
    kernel_size: int = 3
    batch_norm: bool = True
    pooling: str | None = "grid"
    augment: bool | str = "auto"
    image_shape: Any = None
    channels: str = "auto"
    activation: str = "relu"


class ImageBackend(Backend):
    """Images, through a `ConvNet`."""

    params: ImageParameters

    def inspect(self, rows: RawRows, head: Head, targets: np.ndarray, is_chunk: bool) -> Inspection:
        check_value("pooling", self.params.pooling, [*POOLINGS])
        duplicates = find_duplicates([fingerprints(rows.X)], targets)
        return Inspection(duplicates, duplicates if rows.groups is None else rows.groups)

    def encode(
        self, inspection: Inspection, rows: RawRows, head: Head, targets: np.ndarray, **_: Any
    ) -> TrainingData:
        return TrainingData(
            ImageEncoder.learn(rows.X, rows.weights),
            EncodedRows.whole({"X": rows.X}, targets, rows.weights, inspection.duplicates),
            resolved={"channels": "last" if had_channels_last(rows.X) else "first"},
        )

    def network(
        self, data: TrainingData, head: Head, config: TrainingConfig, **shared: Any
    ) -> NetworkConfig:
        params = self.params
        encoder = data.encoder
        stem = (STEM_CHANNELS,) * (n_halvings(encoder.shape[1:]) - 3)
        is_large = min(encoder.shape[1:]) >= MIN_DISTORTED_SIDE
        augment = bool(decided(params.augment, head.is_classifier or is_large))
        is_movable = not head.is_classifier and head.n_outputs <= MAX_COMPENSATED_OUTPUTS
        return NetworkConfig.of(
            ConvNet,
            **shared,
            image_shape=list(encoder.shape),
            center=encoder.center,
            spread=encoder.spread,
            conv_channels=layer_sizes(params.conv_channels, stem + CHANNELS),
            kernel_size=int(params.kernel_size),
            batch_norm=bool(params.batch_norm),
            pooling=params.pooling,
            hidden_layer_sizes=layer_sizes(params.hidden_layer_sizes, ()),
            augment=augment,
            compensate=augment and is_movable,
            input_limit=min(max(2 * encoder.scaled_peak, MIN_INPUT_LIMIT), INPUT_LIMIT),
        )

    def first_net(self, data: TrainingData, run: TrainingRun) -> MemberNet:
        return self._with_gains(run).new_net()

    def train(self, data: TrainingData, run: TrainingRun) -> Trained:
        """Train, and check on held-out rows that augmentation did no harm, if it was a guess."""
        run = self._with_gains(run)
        held_out = run.held_out
        if held_out is None and is_auto(self.params.cv):
            held_out = choose_holdout(run.training, run.head, np.random.default_rng(run.seed))
        if held_out is None:
            return run.train()
        trained, module, predicted = _validated(run, held_out)
        is_guess = is_auto(self.params.augment) and run.network["augment"]
        # A callback that ended the training wants no second one.
        was_ended = not run.held_out and len(trained.net.history) < run.config.max_epochs
        if not is_guess or was_ended:
            return trained
        if not may_hide_target(module, run.head, held_out, predicted, run.config.device):
            return trained

        # The compensation's weights stay, so that a checkpoint fits either network.
        network = run.network.replace(augment=False)
        plain = replace(run, network=network, config=replace(run.config, observer=None))
        # Checkpoints and logs must not come from a network that may be thrown away.
        schedulers = [callback for callback in run.config.callbacks if has_scheduler([callback])]
        trial = replace(plain, config=replace(plain.config, callbacks=schedulers, verbose=False))
        rival, _, rival_predicted = _validated(trial, held_out)
        if not is_clearly_better(run.head, rival_predicted, predicted):
            return trained
        is_watched = self.params.callbacks or run.config.verbose
        return _validated(plain, held_out)[0] if is_watched else rival

    def _with_gains(self, run: TrainingRun) -> TrainingRun:
        """Set the gains, or factors on how fast weights learn, if the optimizer is "auto"."""
        params = self.params
        if not is_auto(params.optimizer):
            return run
        # Without normalisation, the first layer's output would just be faint.
        filters = FILTER_GAINS if params.batch_norm else {}
        gains = filters | (GRID_GAINS if params.pooling == "grid" else {})
        n_steps = run.config.max_epochs * math.ceil(len(run.training) / run.config.batch_size)
        gains = {name: gain ** min(1, n_steps / GAIN_STEPS) for name, gain in gains.items()}
        return replace(run, network=run.network.replace(**gains))

    def config(self, encoder: Encoder, n_rows: int, device: str) -> TrainingConfig:
        config = super().config(encoder, n_rows, device)
        return replace(config, callbacks=[*config.callbacks, StopAugmenting()])

    def default_config(self, encoder: ImageEncoder, n_rows: int) -> TrainingConfig:
        batch_size, n_batches = self.batches(n_rows, min(BATCH_SIZE, max(32, n_rows // 32)))
        return TrainingConfig(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(MIN_STEPS / n_batches)),
            precision="bfloat16",
        )

    def resolved(self, encoder: ImageEncoder, network: NetworkConfig) -> dict[str, Any]:
        return {
            "augment": network["augment"],
            "conv_channels": tuple(network["conv_channels"]),
            "hidden_layer_sizes": tuple(network["hidden_layer_sizes"]),
        }


def _validated(run: TrainingRun, held_out: EncodedRows) -> tuple[Trained, ConvNet, Predictions]:
    """Return a trained net, its last module that had not learnt `held_out`, and its predictions."""
    holdout = None
    if run.held_out:
        trained = run.train()
    else:
        holdout = TemporaryHoldout(run.training, held_out, run.head, run.config, run.seed)
        config = replace(run.config, callbacks=[holdout, *run.config.callbacks])
        trained = replace(run, config=config, training=holdout.training).train()
    module = ((holdout and holdout.snapshot) or trained.net).module_
    outputs = held_out_outputs(module, held_out, run.config.device)
    predicted = Predictions(outputs, held_out.y, held_out.sample_weights)
    return replace(trained, left_out=predicted if holdout else None), module, predicted
