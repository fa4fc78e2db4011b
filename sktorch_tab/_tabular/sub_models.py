"""The recipes that a table's network is mixed from, and the upkeep of such a mixture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sktorch_tab._heads.head import Head
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.ridge import solve_linear
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.trainer import rebuild
from sktorch_tab._utils.scales import MAX_KNOTS

MAX_WHITENED, WHITENING_ROWS = 1024, 20_000
# The members share one whitening, so it sees their held-out rows. With this many rows for each
# number, no row has a say in how it is whitened itself, and new rows fare as held-out ones do.
ROWS_PER_WHITENED = 10
# A linear recipe is solved for up to this many features or rows, and never for more features.
MAX_SOLVED, MAX_SOLVED_FEATURES = 1000, 4000
# A linear recipe has next to no noise of its own, which flatters it beside a single member of the
# others. So it only counts from this weight on.
MIN_FIXED_SHARE = 0.4


@dataclass(frozen=True)
class SubModel:
    """How one path sees the numbers, and its layers as multiples of the usual width."""

    n_ramps: int = MAX_KNOTS
    whitens: bool = False
    layers: tuple[float, ...] = (1, 1)
    multiplies: bool = False

    def arguments(self, usual: dict[str, Any], sets_layers: bool, n_rows: float) -> dict[str, Any]:
        """Return the arguments of this recipe's path. Numbers without knots stay as they are."""
        own: dict[str, Any] = {"whitens": False, "multiplies": False}
        if usual["knots"] is not None:
            own["knots"] = [thinned(knots, self.n_ramps) for knots in usual["knots"]]
            most = min(MAX_WHITENED, n_rows / ROWS_PER_WHITENED)
            own["whitens"] = self.whitens and 1 < usual["n_numbers"] <= most
        if sets_layers:
            own["hidden_layer_sizes"] = [
                round(f * usual["hidden_layer_sizes"][0]) for f in self.layers
            ]
            own["multiplies"] = self.multiplies
        return usual | own


@dataclass(frozen=True)
class Effort:
    """Some recipes, and how much is spent on them."""

    recipes: tuple[SubModel, ...]
    stretch: float  # By up to this factor the epochs grow while the held-out loss falls.
    min_share: float  # A recipe with less than this much of an equal part is given up.


_USUAL = SubModel(), SubModel(n_ramps=4, whitens=True, multiplies=True)
EFFORTS = {
    "normal": Effort(_USUAL, stretch=1.7, min_share=0.4),
    "high": Effort(
        (
            *_USUAL,
            SubModel(layers=(2, 2)),
            SubModel(layers=(2, 2, 2), multiplies=True),
            SubModel(n_ramps=12, layers=(2, 2), multiplies=True),
            SubModel(n_ramps=4, whitens=True, layers=(2, 2, 2), multiplies=True),
        ),
        stretch=2.5,
        min_share=0.15,
    ),
}


def linear_sub_models(usual: dict[str, Any], n_rows: int) -> list[dict[str, Any]]:
    """Return the arguments of a path that is solved, not trained, if the inputs allow one."""
    n_features = usual["n_numbers"] + sum(usual["cardinalities"])
    is_small = min(n_features, n_rows) <= MAX_SOLVED and n_features <= MAX_SOLVED_FEATURES
    if not n_features or not is_small or usual["n_tokens"]:
        return []
    flags = [0] * len(usual["cardinalities"])
    return [
        usual
        | {"knots": None, "hidden_layer_sizes": [], "gate_groups": None, "embedding_dim": flags}
    ]


def means_beside_codes(layout: Layout) -> list[int]:
    """Return the places of the target means of levels that have codes too.

    A solved path must not have them. A level's flag can hold the sum of its targets, and a mean
    is that of the other rows, so together they give a held-out row's target away.
    """
    coded = {block.columns for block in layout.codes}
    numbers = enumerate(layout.numbers)
    return [i for i, block in numbers if block.is_target_mean and block.columns in coded]


def prepare(
    net: MemberNet,
    head: Head,
    training: EncodedRows,
    held: EncodedRows,
    effort: Effort,
    barred: list[int],
) -> Mixer:
    """Do for a new mixture what needs no epochs, and return what weighs its recipes."""
    module, some, fixed = net.module_, np.s_[:: 1 + len(training) // WHITENING_ROWS], {}
    numbers = torch.from_numpy(training.inputs["X"][training.positions[some]])
    for place, arguments in enumerate(net.module__recipes):
        path = module.recipes[place]
        path.learn_whitening(numbers, torch.from_numpy(training.evidence.shares[some]))
        if not arguments["hidden_layer_sizes"]:
            fixed[place] = solve_linear(path, head, training, held, barred)
            module.active.remove(place)
    return Mixer(held, head.n_outputs, fixed, effort.min_share, MIN_FIXED_SHARE)


def drop_unused(net: MemberNet) -> None:
    """Take the recipes that have no weight out of a trained mixture."""
    old = net.module_
    kept = old.shares.nonzero()[:, 0].tolist()
    if len(kept) < len(old.shares):
        rebuild(net, recipes=[net.module__recipes[place] for place in kept])
        net.module_.shares.copy_(old.shares[kept])
        for path, place in zip(net.module_.recipes, kept, strict=True):
            path.take_over(old.recipes[place])


def add_knots(net: MemberNet, knots: list[list[float]] | None) -> bool:
    """Give each path those of `knots` that lie beyond its own. Return whether there were any."""
    old, arguments = net.module_, net.get_params_for("module")
    before = arguments.get("recipes", [arguments])
    after = [
        own["knots"] and list(map(_extended, own["knots"], knots or (), strict=True))
        for own in before
    ]
    if after == [own["knots"] for own in before]:
        return False
    if "recipes" in arguments:
        rebuild(net, recipes=[own | {"knots": new} for own, new in zip(before, after, strict=True)])
        net.module_.shares.copy_(old.shares)
    else:
        rebuild(net, knots=after[0])
    for path, old_path in zip(net.module_.recipes, old.recipes, strict=True):
        path.take_over(old_path)
    return True


def _extended(own: list[float], knots: list[float]) -> list[float]:
    if len(own) < 2:
        return own
    wider = [*(k for k in knots if k < own[0]), *own, *(k for k in knots if k > own[-1])]
    return wider if len(wider) <= MAX_KNOTS else knots


def thinned(knots: list[float], n_ramps: int) -> list[float]:
    """Return evenly chosen knots, for at most so many ramps."""
    if len(knots) <= n_ramps + 1 or not n_ramps:
        return knots if n_ramps else []
    return [
        knots[place] for place in np.linspace(0, len(knots) - 1, n_ramps + 1).round().astype(int)
    ]
