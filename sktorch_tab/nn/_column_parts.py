"""What single columns add to a `FirstLayer`'s sums, for importances and contributions.

The whitening is moved into the weights, which leaves each number a part of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sktorch_tab.nn._first_layer import FirstLayer, joined
from sktorch_tab.nn._members import ALL
from sktorch_tab.nn._paths import Group


def parts_of(
    layer: FirstLayer, groups: Sequence[Group], X: Tensor, members: slice, **inputs: Any
) -> Iterator[Tensor]:
    """Yield what `Path.parts` does."""
    numbers = layer.numbers_in(X)
    for group, part in zip(groups, _free_parts(layer, groups, X, members, **inputs), strict=True):
        if layer.monotone:
            sources = [] if isinstance(group, range) else group
            part = torch.cat([part, layer.monotone.sums(numbers, members, sources)], 1)
        yield part


def _free_parts(
    layer: FirstLayer, groups: Sequence[Group], X: Tensor, members: slice, **inputs: Any
) -> Iterator[Tensor]:
    shared, own = layer.features(X, members=members, whitened=False, **inputs)
    weight, features_of = layer.unwhitened_weight(members, shared.dtype)[0], dict[int, list[int]]()
    for feature, source in enumerate(layer.sources):
        features_of.setdefault(source, []).append(feature)
    for group in groups:
        if isinstance(group, range):
            assert layer.bag
            is_own = (inputs["tokens"] >= group.start) & (inputs["tokens"] < group.stop)
            vectors = layer.bag(
                inputs["tokens"], inputs["token_weights"] * is_own, inputs.get("token_starts")
            )[members]
            yield weight[..., -vectors.shape[1] :] @ vectors
            continue
        features = [feature for source in group for feature in features_of[source]]
        fixed = [feature for feature in features if feature < len(shared)]
        part = weight[..., fixed] @ shared[fixed]
        if own is not None and (learnt := [f for f in features if f >= len(shared)]):
            part += weight[..., learnt] @ own[:, [f - len(shared) for f in learnt]]
        yield part


def credits_of(
    layer: FirstLayer, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any
) -> Tensor:
    """Return what `Path.credits` does. The slopes go back through the weights, making no parts."""
    shared, own = layer.features(whitened=False, **inputs)
    weight = layer.unwhitened_weight(ALL, shared.dtype)[0]
    fixed, learnt = weight.tensor_split([len(shared)], 2)
    slopes, of_monotone = slopes.tensor_split([weight.shape[1]], 1)
    each = [(fixed.flatten(0, 1).T @ slopes.flatten(0, 1)).mul_(shared)]
    if own is not None:
        each.append((learnt.mT @ slopes).mul_(own).sum(0))
    # One spare row takes the features of no group.
    group_of = {source: place for place, group in enumerate(groups) for source in group}
    places = torch.tensor([group_of.get(s, len(groups)) for s in layer.sources], dtype=torch.long)
    credits = slopes.new_zeros(len(groups) + 1, slopes.shape[2])
    credits.index_add_(0, places, joined(each, 0))
    if layer.monotone:
        numbers = layer.numbers_in(inputs["X"])
        for source in group_of.keys() & layer.monotone.sources:
            part = layer.monotone.sums(numbers, ALL, [source])
            credits[group_of[source]] += (part * of_monotone).sum((0, 1))
    return credits[:-1]
