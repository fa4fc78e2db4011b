"""The default model for tables: a weighted mixture of sub-models.

No one encoding of numbers suits every table. So unlike networks train side by side on the same
batches, each as an ensemble with one member for each fold, and a ridge regression is solved beside
them. After every epoch their out-of-fold outputs set the weights, as in stacking (Wolpert 1992).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._core.backend import Trained, TrainingRun
from sktorch_tab._core.fallback import LinearModel
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.nn.embedding_mlp import Mixture
from sktorch_tab._tabular.ridge import solve_linear
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.trainer import config_of, rebuild
from sktorch_tab._utils.scales import MAX_KNOTS

MAX_WHITENED = 1024
WHITENING_ROWS = 20_000
# The members share one whitening, so it sees their held-out rows. With this many rows for each
# number, no row has a say in how it is whitened itself, and new rows fare as held-out ones do.
ROWS_PER_WHITENED = 10
# The ridge regression is solved if there are at most this many features or rows.
MAX_SOLVED = 1000
MAX_SOLVED_FEATURES = 4000


@dataclass(frozen=True)
class SubModel:
    """How one network encodes the numbers, and its layers as multiples of the usual width."""

    n_bins: int = MAX_KNOTS
    whitens: bool = False
    layers: tuple[float, ...] = (1, 1)
    multiplies: bool = False

    def config(self, usual: NetworkConfig, chooses_layers: bool, n_rows: float) -> NetworkConfig:
        """Return this variant of the `usual` network. Numbers without knots stay as they are."""
        config = usual
        if usual["knots"] is not None:
            may_whiten = 1 < usual["n_numbers"] <= min(MAX_WHITENED, n_rows / ROWS_PER_WHITENED)
            knots = [thinned(own, self.n_bins) for own in usual["knots"]]
            config = config.replace(knots=knots, whitens=self.whitens and may_whiten)
        if chooses_layers:
            sizes = [round(factor * usual["hidden_layer_sizes"][0]) for factor in self.layers]
            config = config.replace(hidden_layer_sizes=sizes, multiplies=self.multiplies)
        return config


@dataclass(frozen=True)
class Effort:
    """Some sub-models, and how much time is spent on them."""

    sub_models: tuple[SubModel, ...]
    stretch: float  # By up to this factor the epochs grow while the held-out loss falls.
    min_weight: float  # A sub-model stops training below this share of an equal weight.


_USUAL = SubModel(), SubModel(n_bins=4, whitens=True, multiplies=True)
_LARGER = (
    SubModel(layers=(2, 2)),
    SubModel(layers=(2, 2, 2), multiplies=True),
    SubModel(n_bins=12, layers=(2, 2), multiplies=True),
    SubModel(n_bins=4, whitens=True, layers=(2, 2, 2), multiplies=True),
)
EFFORTS = {
    "normal": Effort(_USUAL, stretch=1.7, min_weight=0.4),
    "high": Effort(_USUAL + _LARGER, stretch=2.5, min_weight=0.15),
}


def train_mixture(
    run: TrainingRun, effort: Effort, layout: Layout, chooses_layers: bool, keeps_all: bool
) -> Trained:
    """Train variants of `run.network` as one net. Those of no weight go, unless `keeps_all`."""
    usual = run.network
    training = run.training
    assert run.held_out
    configs = [
        sub_model.config(usual, chooses_layers, training.sample_weights.n_rows)
        for sub_model in effort.sub_models
    ]
    has_linear = chooses_layers and _can_be_solved(usual, len(training))
    if has_linear:
        one_hot = [0] * len(usual["cardinalities"])
        plain: dict[str, Any] = {"knots": None, "hidden_layer_sizes": [], "gate_groups": None}
        configs.append(usual.replace(**plain, embedding_dim=one_hot))
    network = NetworkConfig.of(
        Mixture, sub_models=configs, output_bias=usual["output_bias"], seed=usual["seed"]
    )
    net = run.new_net(network)

    sample = np.s_[:: 1 + len(training) // WHITENING_ROWS]
    numbers = torch.from_numpy(training.inputs["X"][training.positions[sample]])
    for module in net.module_.sub_models:
        module.learn_whitening(numbers, torch.from_numpy(training.sample_weights.shares[sample]))
    solved = {}
    if has_linear:
        index = net.module_.active.pop()
        module = net.module_.sub_models[index]
        solved[index] = solve_linear(module, run.head, training, run.held_out, _leaky(layout))
        alone = run.new_net(network.replace(sub_models=configs[-1:]))
        alone.module_.eval().sub_models[0].copy_from(module)
        outputs = solved[index].T.numpy()

    mixer = Mixer(run.held_out, run.head.n_outputs, solved, effort.min_weight)
    trained = run.train(net, mixer)
    if has_linear:
        alone.history = net.history
        weight = float(net.module_.mixing_weights[-1])
        trained = replace(trained, linear=LinearModel(alone, outputs, weight))
    kept = net.module_.mixing_weights.nonzero()[:, 0].tolist()
    if len(kept) < len(configs) and not keeps_all:
        _rebuild_mixture(net, {index: configs[index] for index in kept})
    return trained


def _can_be_solved(usual: NetworkConfig, n_rows: int) -> bool:
    n_features = usual["n_numbers"] + sum(usual["cardinalities"])
    is_small = min(n_features, n_rows) <= MAX_SOLVED and n_features <= MAX_SOLVED_FEATURES
    return bool(n_features and is_small and not usual["n_tokens"] and not usual["monotone"])


def _leaky(layout: Layout) -> list[int]:
    """Return the indices of the target encodings of columns that are one-hot encoded too.

    The ridge regression must not have them. A category's one-hot weight can hold the sum of its
    targets, and its target encoding is the mean of the other folds. Together they would give a
    held-out row's target away.
    """
    coded = {block.columns for block in layout.codes}
    numbers = enumerate(layout.numbers)
    return [
        index for index, block in numbers if block.is_target_encoding and block.columns in coded
    ]


def _rebuild_mixture(net: MemberNet, configs: dict[int, NetworkConfig]) -> None:
    """Give `net` these sub-models, with the weights of those that had these indices."""
    old = net.module_
    rebuild(net, sub_models=list(configs.values()))
    net.module_.mixing_weights.copy_(old.mixing_weights[list(configs)])
    for module, index in zip(net.module_.sub_models, configs, strict=True):
        module.copy_from(old.sub_models[index])


def add_knots(net: MemberNet, knots: list[list[float]] | None) -> bool:
    """Give each network those of `knots` that lie beyond its own. Return whether there were any."""
    old = net.module_
    before = config_of(net).sub_models
    after = [
        config.replace(knots=list(map(_extended, config["knots"], knots, strict=True)))
        if config["knots"] and knots
        else config
        for config in before
    ]
    if after == before:
        return False
    if isinstance(old, Mixture):
        _rebuild_mixture(net, dict(enumerate(after)))
    else:
        rebuild(net, knots=after[0]["knots"])
        net.module_.copy_from(old)
    return True


def _extended(own: list[float], knots: list[float]) -> list[float]:
    if len(own) < 2:
        return own
    wider = [*(k for k in knots if k < own[0]), *own, *(k for k in knots if k > own[-1])]
    return wider if len(wider) <= MAX_KNOTS else knots


def thinned(knots: list[float], n_bins: int) -> list[float]:
    """Return evenly chosen knots, for at most so many bins."""
    if not n_bins:
        return []
    indices = np.linspace(0, len(knots) - 1, min(n_bins + 1, len(knots))).round()
    return [knots[int(index)] for index in indices]
