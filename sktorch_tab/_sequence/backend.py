"""What sequences decide in a fit: their encoder, their networks and their training."""

import math
import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._core.backend import Backend, Inspection, Trained, TrainingData, TrainingRun
from sktorch_tab._core.parameters import (
    Parameters,
    check_value,
    decided,
    explicit,
    is_auto,
    layer_sizes,
)
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._layers.members import ALL, NetworkConfig
from sktorch_tab._layers.tensors import INPUT_LIMIT
from sktorch_tab._sequence.encoder import SequenceEncoder, change_gains, warn_if_transposed
from sktorch_tab._sequence.nn.bilstm import POOLINGS, BiLSTM
from sktorch_tab._sequence.nn.kernels import KernelNetwork, SequenceMixture
from sktorch_tab._sequence.overlaps import joined_by_duplicates, overlapping_blocks
from sktorch_tab._sequence.read_out import Solution, fit_kernel_network, kernel_arguments
from sktorch_tab._training.callbacks.measuring import record_solution
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.inference import held_out_outputs
from sktorch_tab._training.loader import EncodedRows, MemberRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import SINGLE_MEMBER_FOLDS
from sktorch_tab._training.trainer import TrainingConfig, rebuild
from sktorch_tab._utils.duplicates import find_duplicates, fingerprints

CHANNELS = (32, 32, 32, 32)
HIDDEN_SIZE = 32
# Convolutions halve a typical sequence until it has no more steps than this.
LSTM_STEPS = 64
LEARNING_RATE = 0.005
WEIGHT_DECAY = 0.1
DROPOUT = 0.2
SMOOTHING = 0.1
BATCH_SIZE = 24
LARGEST_BATCH = 64
# Optimizer steps. Above `SMALL_SET` time steps in all, they grow with that total's square root.
MIN_UPDATES = 250
SMALL_SET = 15_000
MIN_EPOCHS = 5
# From so many rows on, the BiLSTM is tried if the kernels leave this share of the loss.
WORTH_LEARNING = {300: 0.5, 1000: 0.02}
# The BiLSTM's weight where no held-out rows can set it.
USUAL_WEIGHT = 0.25
# The indices of the two sub-models.
KERNELS = 0
LEARNT = 1
# Under architecture="auto", any of these asks for the network alone.
NETWORK_DESIGN = {"conv_channels", "hidden_size", "n_layers", "pooling"}
# The kernels have no use for these.
NETWORK_ONLY = NETWORK_DESIGN | {"activation", "augment", "hidden_layer_sizes"}
# These reach the kernels only in `partial_fit`, since `fit` solves for them in closed form.
GRADIENT_DESCENT = {
    "average_weights",
    "batch_size",
    "callbacks",
    "dropout",
    "early_stopping",
    "learning_rate",
    "max_epochs",
    "optimizer",
    "patience",
    "precision",
    "schedule",
    "scoring",
    "weight_decay",
}


class SequenceParameters(Parameters):
    """The further parameters of the sequence estimators."""

    architecture: str = "auto"
    hidden_size: int | str = "auto"
    n_layers: int | str = "auto"
    conv_channels: Any = "auto"
    pooling: str = "auto"
    augment: bool | str = "auto"
    channels: str = "auto"


class SequenceBackend(Backend):
    """Sequences, through fixed kernels, a `BiLSTM`, or both."""

    params: SequenceParameters

    def __init__(self, params: SequenceParameters) -> None:
        super().__init__(params)
        self.architecture = params.architecture
        if is_auto(self.architecture) and explicit(params) & NETWORK_DESIGN:
            self.architecture = "network"

    def inspect(self, rows: RawRows, head: Head, targets: np.ndarray, is_chunk: bool) -> Inspection:
        check_value("pooling", self.params.pooling, ["auto", *POOLINGS])
        if self.architecture == "kernels" and (unused := self._given(NETWORK_ONLY)):
            raise ValueError(
                f"architecture='kernels' has no network for {unused} to act on. Leave that at "
                "its default, or set architecture to 'network' or 'both'."
            )
        if is_auto(self.params.channels):
            warn_if_transposed(rows.X)
        duplicates = find_duplicates([fingerprints(rows.X.each())], targets)
        groups = overlapping_blocks(rows.X) if rows.groups is None else rows.groups
        groups = duplicates if groups is None else joined_by_duplicates(groups, duplicates, rows.X)
        return Inspection(duplicates, np.arange(len(targets)) if groups is None else groups)

    def encode(
        self, inspection: Inspection, rows: RawRows, head: Head, targets: np.ndarray, **_: Any
    ) -> TrainingData:
        is_first = self.params.channels == "first"
        encoder = SequenceEncoder.learn(rows.X, rows.weights, self.dtype, is_first)
        inputs = encoder.encode(rows.X)
        encoded = EncodedRows.whole(inputs, targets, rows.weights, inspection.duplicates)
        return TrainingData(encoder, encoded, inspection.validation_groups)

    def network(
        self, data: TrainingData, head: Head, config: TrainingConfig, **shared: Any
    ) -> NetworkConfig:
        """Return the `BiLSTM`, which the kernels may join or replace later."""
        params = self.params
        n_halvings = max(0, math.ceil(math.log2(data.encoder.typical_length / LSTM_STEPS)))
        channels = layer_sizes(params.conv_channels, CHANNELS)
        if is_auto(params.conv_channels):
            channels += channels[-1:] * (n_halvings - len(channels))
        return NetworkConfig.of(
            BiLSTM,
            **shared,
            n_features=len(data.encoder.scales),
            hidden_size=int(decided(params.hidden_size, HIDDEN_SIZE)),
            n_layers=int(decided(params.n_layers, 1)),
            conv_channels=channels,
            n_halvings=n_halvings,
            change_gains=change_gains(data.rows.inputs["X"]) if channels else None,
            pooling=decided(params.pooling, "mean_max"),
            hidden_layer_sizes=layer_sizes(params.hidden_layer_sizes, ()),
            augment=bool(decided(params.augment, head.is_classifier)),
            input_limit=INPUT_LIMIT,
        )

    def first_net(self, data: TrainingData, run: TrainingRun) -> MemberNet:
        if self.architecture == "network":
            return run.new_net()
        net = run.new_net(_kernels_alone(data.encoder, run.network))
        _solve_kernels(net, data, run)
        if self.architecture == "both":
            _add_learnt(net, run.network)
        else:
            self._warn_of_unused(NETWORK_ONLY)
        return net

    def train(self, data: TrainingData, run: TrainingRun) -> Trained:
        """Solve for the kernels, and add the `BiLSTM` if it is asked for or may pay."""
        if self.architecture == "network":
            return run.train()
        start = time.perf_counter()
        net = run.new_net(_kernels_alone(data.encoder, run.network))
        solution = _solve_kernels(net, data, run)
        held_out = run.held_out
        valid = solution.left_out
        if held_out:
            outputs = held_out_outputs(net.module_, held_out, run.config.device)
            valid = Predictions(outputs, held_out.y, held_out.sample_weights)
        has_network = self.architecture == "both"
        if is_auto(self.architecture):
            has_network = _is_worth_learning(run.head, solution.left_out, run.training)
        if not has_network:
            self._warn_of_unused(NETWORK_ONLY | GRADIENT_DESCENT)
            record_solution(net, time.perf_counter() - start, train=solution.in_sample, valid=valid)
            if run.config.observer:
                run.config.observer.solved(net)
            trained = Trained.of(net, replace(run.config, max_epochs=1), 1)
            return replace(trained, left_out=None if held_out else valid)

        _add_learnt(net, run.network)
        net.module_.active = [LEARNT]
        if held_out and valid:
            return run.train(net, _mixer(held_out, valid.outputs))
        if not valid or len(run.training) < min(WORTH_LEARNING) or self.params.cv is None:
            return _train_on_all(net, run, solution)
        if not is_auto(self.params.max_epochs):  # Obeyed, since the user held no rows out.
            run = replace(run, config=replace(run.config, patience=None))
        return _train_with_holdout(net, data, run, solution)

    def refit(self, data: TrainingData, run: TrainingRun, validated: MemberNet) -> MemberNet:
        """Kernels that were poor on a split's few rows may be good on all, and regain weight."""
        if self.architecture == "network":
            return super().refit(data, run, validated)
        net = run.new_net()
        solution = _solve_kernels(net, data, run)
        if not run.network["learnt"]:
            return net
        _set_weight(net, float(validated.module_.mixing_weights[LEARNT]))
        net.module_.active = [LEARNT]
        return _train_on_all(net, run, solution).net

    def default_config(self, encoder: SequenceEncoder, n_rows: int) -> TrainingConfig:
        largest = max(BATCH_SIZE, min(n_rows // 100, LARGEST_BATCH))
        batch_size, n_batches = self.batches(n_rows, largest)
        n_updates = MIN_UPDATES * max(1, n_rows * encoder.typical_length / SMALL_SET) ** 0.5
        return TrainingConfig(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            dropout=DROPOUT,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(n_updates / n_batches)),
        )

    def resolved(self, encoder: SequenceEncoder, network: NetworkConfig) -> dict[str, Any]:
        last = network.sub_models[-1]
        learnt = last.arguments if last.module is BiLSTM else {}
        sizes = {n: tuple(learnt[n]) for n in ("conv_channels", "hidden_layer_sizes") if learnt}
        with_kernels = "both" if learnt else "kernels"
        return {
            "architecture": "network" if network.module is BiLSTM else with_kernels,
            **{name: learnt.get(name) for name in NETWORK_ONLY - {"activation"}},
            **sizes,
            "channels": "first" if encoder.channels_first else "last",
        }

    def _given(self, names: set[str]) -> str:
        """Return in words those of these parameters that ask for more than the kernels do."""
        params = self.params
        is_met = {
            "augment": not params.augment,
            "early_stopping": not params.early_stopping,
            "precision": params.precision != "bfloat16",
        }
        return ", ".join(sorted(name for name in names & explicit(params) if not is_met.get(name)))

    def _warn_of_unused(self, names: set[str]) -> None:
        if unused := self._given(names):
            warnings.warn(
                f"The model is the fixed kernels alone, so there is no network for {unused} to "
                "act on. To train one, set architecture to 'both' or 'network'.",
                UserWarning,
                stacklevel=2,
            )


def _kernels_alone(encoder: SequenceEncoder, learnt: NetworkConfig) -> NetworkConfig:
    shared = {name: learnt[name] for name in ("output_bias", "seed")}
    read_out = {name: learnt[name] for name in ("n_outputs", "dropout")}
    kernels = NetworkConfig.of(KernelNetwork, **kernel_arguments(encoder), **read_out, **shared)
    return NetworkConfig.of(SequenceMixture, kernels=kernels, learnt=None, **shared)


def _solve_kernels(net: MemberNet, data: TrainingData, run: TrainingRun) -> Solution:
    kernels = net.module_.eval().sub_models[KERNELS]
    groups = data.validation_groups
    assert groups is not None
    rng = np.random.default_rng(net.module__seed)
    return fit_kernel_network(kernels, run.head, run.training, groups, run.config.device, rng)


def _train_with_holdout(
    net: MemberNet, data: TrainingData, run: TrainingRun, solution: Solution
) -> Trained:
    """Keep a fifth of the rows from the `BiLSTM`, to weigh it against the kernels on those."""
    assert solution.left_out
    assert data.validation_groups is not None
    rows = run.training
    groups = data.validation_groups[solution.positions]
    in_order = groups[np.sort(np.unique(groups, return_index=True)[1])]
    is_held_out = np.isin(groups, in_order[::SINGLE_MEMBER_FOLDS])
    is_other = ~np.isin(data.validation_groups[rows.positions], groups[is_held_out])
    training = replace(rows, parts=[MemberRows(rows.positions[is_other], ALL)])
    held_out = replace(rows, parts=[MemberRows(solution.positions[is_held_out], ALL)])
    kernels = solution.left_out.outputs[is_held_out]
    run = replace(run, training=training, held_out=held_out)
    trained = run.train(net, _mixer(held_out, kernels))
    learnt = held_out_outputs(net.module_.sub_models[LEARNT], held_out, run.config.device)
    outputs = np.average([kernels, learnt], 0, net.module_.mixing_weights.numpy())
    return replace(trained, left_out=Predictions(outputs, held_out.y, held_out.sample_weights))


def _train_on_all(net: MemberNet, run: TrainingRun, solution: Solution) -> Trained:
    """The `BiLSTM` is flattered by its training rows, so they can only lower its weight."""
    trained = run.train(net)
    if solution.left_out:
        rows = replace(run.training, parts=[MemberRows(solution.positions, ALL)])
        learnt = held_out_outputs(net.module_.sub_models[LEARNT], rows, run.config.device)
        each = {KERNELS: solution.left_out.outputs, LEARNT: learnt}
        tensors = {index: torch.from_numpy(outputs).T for index, outputs in each.items()}
        weight = _mixer(rows, each[KERNELS]).best_weights(run.head, tensors)[LEARNT]
        _set_weight(net, min(weight, float(net.module_.mixing_weights[LEARNT])))
    return replace(trained, left_out=solution.left_out)


def _add_learnt(net: MemberNet, learnt: NetworkConfig) -> None:
    """Give a net of kernels the `BiLSTM` too."""
    kernels = net.module_.sub_models[KERNELS]
    rebuild(net, learnt=learnt)
    net.module_.sub_models[KERNELS].load_state_dict(kernels.state_dict())
    _set_weight(net, USUAL_WEIGHT)


def _set_weight(net: MemberNet, weight: float) -> None:
    net.module_.mixing_weights.copy_(torch.tensor([1 - weight, weight]))


def _mixer(held_out: EncodedRows, kernels: np.ndarray) -> Mixer:
    return Mixer(held_out, kernels.shape[1], {KERNELS: torch.from_numpy(kernels).T})


def _is_worth_learning(head: Head, kernels: Predictions | None, rows: EncodedRows) -> bool:
    if not kernels:
        return False
    constant = np.broadcast_to(head.baseline(*rows.in_use()), kernels.outputs.shape)
    loss = head.mean_loss(kernels)
    baseline = head.mean_loss(replace(kernels, outputs=constant))
    # Held-out rows count too, so that `cv` has no say in the architecture.
    n_rows = len(rows.targets)
    return any(n_rows >= n and loss > share * baseline for n, share in WORTH_LEARNING.items())
