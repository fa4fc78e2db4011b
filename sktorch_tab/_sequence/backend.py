"""What sequences decide in a fit: their encoder, their paths, and the training that suits them."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._core.backend import Backend, Trained, TrainingRun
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
from sktorch_tab._layers.members import ALL
from sktorch_tab._layers.tensors import INPUT_LIMIT
from sktorch_tab._sequence.encoder import SequenceEncoder, change_gains, warn_if_transposed
from sktorch_tab._sequence.nn.bilstm import POOLINGS, BiLSTM
from sktorch_tab._sequence.nn.kernels import SequenceMixture
from sktorch_tab._sequence.overlaps import joined_by_duplicates, overlapping_blocks
from sktorch_tab._sequence.read_out import Solution, kernel_arguments, solve_read_out
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting
from sktorch_tab._training.callbacks.measuring import record_solution
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.inference import held_out_outputs
from sktorch_tab._training.loader import EncodedRows, MemberRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import SINGLE_MEMBER_FOLDS
from sktorch_tab._training.trainer import TrainingConfig, rebuild, train, with_defaults
from sktorch_tab._utils.duplicates import find_duplicates, fingerprints
from sktorch_tab._utils.rows import Inputs

CHANNELS, HIDDEN_SIZE = (32, 32, 32, 32), 32
# Convolutions halve a typical sequence until it has no more steps than this.
LSTM_STEPS = 64
LEARNING_RATE = 0.005
WEIGHT_DECAY = 0.1
DROPOUT = 0.2
SMOOTHING = 0.1
BATCH_SIZE, LARGEST_BATCH = 24, 64
# The budget is in updates. Beyond a small set's total of time steps, it grows with their root.
MIN_UPDATES = 250
SMALL_SET = 15_000
MIN_EPOCHS = 5
# From so many rows on, the learnt path is tried if the kernels leave this share of the loss.
WORTH_LEARNING = {300: 0.5, 1000: 0.02}
# The learnt path's weight where no held-out rows can set it.
USUAL_SHARE = 0.25
KERNELS, LEARNT = 0, 1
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
    """What an estimator of sequences can be told besides."""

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
        self.module = BiLSTM if self.architecture == "network" else SequenceMixture

    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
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
        found = duplicates if groups is None else joined_by_duplicates(groups, duplicates, rows.X)
        self.together = np.arange(len(targets)) if found is None else found
        return duplicates

    def units(self, duplicates: np.ndarray | None, head: Head, targets: np.ndarray) -> np.ndarray:
        return self.together

    def validation_groups(self, groups: np.ndarray) -> np.ndarray:
        return self.together

    def learn(
        self, rows: RawRows, cross_fitting: CrossFitting | None, forecasts: bool
    ) -> tuple[SequenceEncoder, Inputs]:
        is_first = self.params.channels == "first"
        encoder = SequenceEncoder.learn(rows.X, rows.weights, self.dtype, is_first)
        return encoder, encoder.encode(rows.X)

    def arguments(self, encoder: SequenceEncoder, head: Head, rows: EncodedRows) -> dict[str, Any]:
        params = self.params
        n_halvings = max(0, math.ceil(math.log2(encoder.typical_length / LSTM_STEPS)))
        channels = layer_sizes(params.conv_channels, CHANNELS)
        if is_auto(params.conv_channels):
            channels += channels[-1:] * (n_halvings - len(channels))
        return {
            "n_features": len(encoder.scales),
            "hidden_size": int(decided(params.hidden_size, HIDDEN_SIZE)),
            "n_layers": int(decided(params.n_layers, 1)),
            "conv_channels": channels,
            "n_halvings": n_halvings,
            "change_gains": change_gains(rows.inputs["X"]) if channels else None,
            "pooling": decided(params.pooling, "mean_max"),
            "hidden_layer_sizes": layer_sizes(params.hidden_layer_sizes, ()),
            "augment": bool(decided(params.augment, head.is_classifier)),
            "input_limit": INPUT_LIMIT,
        }

    def build(self, run: TrainingRun) -> tuple[MemberNet, Mixer | None]:
        if self.module is BiLSTM:
            return super().build(run)
        net, _ = self._solved(run)
        if self.architecture == "both":
            _add_learnt(net, run.arguments)
        else:
            self._warn_of_unused(NETWORK_ONLY)
        return net, None

    def train(self, run: TrainingRun, score: Callable[[np.ndarray], float] | None) -> Trained:
        """Solve for the kernels, and add the learnt path if it is asked for or may pay."""
        if self.module is BiLSTM:
            return super().train(run, score)
        config, training, held, start = run.config, run.training, run.held, time.perf_counter()
        net, solution = self._solved(run)
        known = _outcome(net, held, config) if held else solution.left_out
        has_network = self.architecture == "both"
        if is_auto(self.architecture):
            has_network = _is_worth_learning(run.head, solution.left_out, training)
        if not has_network:
            self._warn_of_unused(NETWORK_ONLY | GRADIENT_DESCENT)
            record_solution(net, time.perf_counter() - start, train=solution.in_sample, valid=known)
            if config.observer:
                config.observer.solved(net)
            return Trained(net, replace(config, max_epochs=1), 1, None if held else known)
        _add_learnt(net, run.arguments)
        net.module_.active = [LEARNT]
        if held and known:
            mixer = _mixer(held, known.outputs)
            return Trained(
                net, config, train(net, config, training, held, score=score, mixer=mixer)[0]
            )
        if known and len(training) >= min(WORTH_LEARNING) and self.params.cv is not None:
            return self._weighed_on_some(net, config, training, solution)
        return self._weighed_on_all(net, config, training, solution)

    def train_again(self, run: TrainingRun, known: MemberNet) -> MemberNet:
        """Kernels that were poor on a split's few rows may be good on all, and regain weight."""
        if self.module is BiLSTM:
            return super().train_again(run, known)
        net = run.net(SequenceMixture, run.arguments)
        solution = self._solve(net, run)
        if not run.arguments["learnt"]:
            return net
        _set_share(net, float(known.module_.shares[LEARNT]))
        net.module_.active = [LEARNT]
        return self._weighed_on_all(net, run.config, run.training, solution).net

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
            warm_up=0.1,
            precision="float32",
        )

    def resolved(self, encoder: SequenceEncoder, arguments: dict[str, Any]) -> dict[str, Any]:
        learnt = arguments.get("learnt", arguments) or {}
        sizes = {n: tuple(learnt[n]) for n in ("conv_channels", "hidden_layer_sizes") if learnt}
        with_kernels = "both" if learnt else "kernels"
        return {
            "architecture": with_kernels if "kernels" in arguments else "network",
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

    def _solved(self, run: TrainingRun) -> tuple[MemberNet, Solution]:
        """Return a net of the kernels alone."""
        shared = {name: run.arguments[name] for name in ("output_bias", "seed")}
        read_out = {name: run.arguments[name] for name in ("n_outputs", "dropout")}
        kernels = kernel_arguments(run.encoder) | read_out
        net = run.net(SequenceMixture, shared | {"kernels": kernels, "learnt": None})
        return net, self._solve(net, run)

    def _solve(self, net: MemberNet, run: TrainingRun) -> Solution:
        path, rng = net.module_.eval().recipes[KERNELS], np.random.default_rng(net.module__seed)
        return solve_read_out(path, run.head, run.training, self.together, run.config.device, rng)

    def _weighed_on_some(
        self, net: MemberNet, config: TrainingConfig, rows: EncodedRows, solution: Solution
    ) -> Trained:
        """Hold a fifth out of the learnt path's training, to weigh it beside the kernels."""
        assert solution.left_out
        units = self.together[solution.positions]
        in_order = units[np.sort(np.unique(units, return_index=True)[1])]
        is_held = np.isin(units, in_order[::SINGLE_MEMBER_FOLDS])
        others = rows.positions[~np.isin(self.together[rows.positions], units[is_held])]
        training, held = (
            replace(rows, parts=[MemberRows(positions, ALL)])
            for positions in (others, solution.positions[is_held])
        )
        # An explicit number of epochs is obeyed, since the user held no rows out.
        config = replace(
            config, patience=config.patience if is_auto(self.params.max_epochs) else None
        )
        kernels = solution.left_out.outputs[is_held]
        best_epoch, _ = train(net, config, training, held, mixer=_mixer(held, kernels))
        learnt = held_out_outputs(net.module_.recipes[LEARNT], held, config.device)
        outputs = np.average([kernels, learnt], 0, net.module_.shares.numpy())
        return Trained(net, config, best_epoch, Predictions(outputs, held.y, held.evidence))

    def _weighed_on_all(
        self, net: MemberNet, config: TrainingConfig, rows: EncodedRows, solution: Solution
    ) -> Trained:
        """The learnt path's own rows flatter it, so they can only lower the weight it has."""
        best_epoch, _ = train(net, config, rows, None)
        if solution.left_out:
            judges = replace(rows, parts=[MemberRows(solution.positions, ALL)])
            learnt = held_out_outputs(net.module_.recipes[LEARNT], judges, config.device)
            each = {KERNELS: solution.left_out.outputs, LEARNT: learnt}
            share = _mixer(judges, each[KERNELS]).best_shares(
                net.criterion_.head, {place: torch.from_numpy(o).T for place, o in each.items()}
            )[LEARNT]
            _set_share(net, min(share, float(net.module_.shares[LEARNT])))
        return Trained(net, config, best_epoch, solution.left_out)


def _add_learnt(net: MemberNet, arguments: dict[str, Any]) -> None:
    """Give a net of kernels the learnt path too."""
    kernels, learnt = net.module_.recipes[KERNELS], with_defaults(BiLSTM, arguments)
    rebuild(net, learnt={k: v for k, v in learnt.items() if k not in ("output_bias", "seed")})
    net.module_.recipes[KERNELS].load_state_dict(kernels.state_dict())
    _set_share(net, USUAL_SHARE)


def _set_share(net: MemberNet, share: float) -> None:
    net.module_.shares.copy_(torch.tensor([1 - share, share]))


def _outcome(net: MemberNet, held: EncodedRows, config: TrainingConfig) -> Predictions:
    return Predictions(held_out_outputs(net.module_, held, config.device), held.y, held.evidence)


def _mixer(held: EncodedRows, kernels: np.ndarray) -> Mixer:
    return Mixer(held, kernels.shape[1], {KERNELS: torch.from_numpy(kernels).T})


def _is_worth_learning(head: Head, known: Predictions | None, rows: EncodedRows) -> bool:
    if not known:
        return False
    constant = np.broadcast_to(head.baseline(*rows.in_use()), known.outputs.shape)
    left, whole = (head.mean_loss(replace(known, outputs=o)) for o in (known.outputs, constant))
    # Held-out rows count too, so that `cv` has no say in the architecture.
    n_rows = len(rows.targets)
    return any(n_rows >= n and left > share * whole for n, share in WORTH_LEARNING.items())
