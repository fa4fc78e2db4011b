"""How much the loss rises when a raw column is shuffled among some rows."""

from dataclasses import replace

import numpy as np
import torch

from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.blocks import Layout
from sktorch_tab._training.batches import EncodedRows, Loader, MemberRows
from sktorch_tab.nn._paths import Group, Path

# Pairs of rows times columns stay under this, within the limits below, so that a fit does not
# feel it.
MAX_CELLS = 2**15
MIN_PAIRS, MAX_PAIRS = 256, 4096
MAX_PAIRS_A_ROW = 4
# Among useless columns, a gain counts from this many standard errors on, in full from one more.
DOUBT = 1.5


def importances(
    module: Path,
    head: Head,
    layout: Layout,
    rows: EncodedRows,
    n_columns: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each column's share of the loss that shuffling adds.

    Shuffling gives each row the value of a random other one, so its cost is a mean over all pairs
    of rows. That mean is estimated from a sample of pairs, whose two rows exchange their values.
    Where a class or an effect is rare, a few rows carry nearly all of it, and an even sample would
    miss them. So the first row of a pair is drawn more often the more unusual its target is, and
    each pair is weighted by the inverse of its chance to be drawn (importance sampling).
    """
    inputs_of: dict[int, list[int]] = {}
    for place, block in enumerate(layout.dense):
        for column in block.columns:
            inputs_of.setdefault(column, []).append(place)
    groups: list[Group] = [*inputs_of.values(), *layout.token_ranges]
    n_pairs = int(np.clip(MAX_CELLS // max(len(inputs_of), 1), MIN_PAIRS, MAX_PAIRS))
    n_pairs = min(n_pairs, MAX_PAIRS_A_ROW * len(rows)) // len(rows.parts) + 1
    constant = head.baseline(*rows.in_use())
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, judged in rows.as_judges(head.n_outputs).parts:
            member = slice(judged.start or 0, (judged.start or 0) + 1)
            chances = _chances(head, constant, rows, positions)
            pairs, factors = _draw_pairs(positions, chances, n_pairs, rng)
            if rows.weights is not None:
                factors = factors * rows.weights[pairs]
            some = replace(
                rows, parts=[MemberRows(pairs.ravel(), member)], weights=None, trains=None
            )
            batch = next(iter(Loader(some, pairs.size, dtype=module.dtype)))
            inputs, targets = batch.inputs, batch[1]
            sums = module.first_layer(**inputs, members=member)
            before = head.losses(module.finish(sums, member), targets, 0.0)
            credits = [(column, 1.0) for column in inputs_of] + _token_credits(
                module, layout, inputs, member
            )
            # A row is one piece of evidence, however often it is drawn.
            owners = np.unique(pairs.ravel(), return_inverse=True)[1]
            for (columns, shares), part in zip(
                credits, module.parts(groups, **inputs, members=member), strict=True
            ):
                exchanged = sums + (part.roll(n_pairs, 2) - part)
                after = head.losses(module.finish(exchanged, member), targets, 0.0)
                each = (after - before).double().numpy().reshape(pairs.shape) * factors
                rises = np.bincount(owners, each.ravel())
                np.add.at(added, columns, shares * rises.sum())
                np.add.at(squares, columns, shares**2 * (rises @ rises))
    return _believed_shares(added, np.sqrt(squares))


def _believed_shares(added: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return shares of the added loss, without the gains that chance could explain.

    Half of all useless columns seem to gain, and half to lose. So the losers tell how many are
    useless. Where few are, a weak gain is more likely real, and meets less doubt.
    """
    n_useless = 2 * (int(np.sum(added < 0)) + 1)
    doubt = DOUBT * min(1, n_useless / max(int(np.sum(errors > 0)), 1))
    beliefs = (added / (errors + 1e-300) - doubt).clip(0, 1)
    added = (added * beliefs if beliefs.any() else added).clip(0)
    return added / (added.sum() or 1)


def _chances(
    head: Head, constant: np.ndarray, rows: EncodedRows, positions: np.ndarray
) -> np.ndarray:
    """Return how much each row is worth drawing: its weight, times more for an unusual target."""
    outputs = torch.from_numpy(np.tile(constant[:, None], (1, 1, len(positions))).astype(float))
    losses = head.losses(outputs, torch.from_numpy(rows.targets[positions]), 0.0)[0].numpy().clip(0)
    chances = 1 + losses / (losses.mean() or 1)
    return chances if rows.weights is None else chances * rows.weights[positions]


def _draw_pairs(
    positions: np.ndarray, chances: np.ndarray, n_pairs: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of rows, of shape (2, pairs), and the weight of each pair."""
    order = rng.permutation(len(positions))
    positions = positions[order]
    chances = chances[order] / chances.sum()
    # Even steps through the cumulative chances give each row its due, without the luck of a draw.
    steps = (np.arange(n_pairs) + 0.5) / n_pairs
    firsts = chances.cumsum().searchsorted(steps)
    seconds = np.resize(rng.permutation(len(positions)), n_pairs)
    # Either row of a pair could have been drawn as its first.
    return positions[np.stack([firsts, seconds])], 1 / (chances[firsts] + chances[seconds])


def _token_credits(
    module: Path, layout: Layout, inputs: dict[str, torch.Tensor], member: slice
) -> list:
    """Return for each block of tokens its columns, and their shares by use and by strength."""
    if not layout.tokens:
        return []
    sizes = module.token_sizes(member).numpy()
    use = np.bincount(
        inputs["tokens"].flatten(), inputs["token_weights"].abs().flatten(), len(sizes)
    )
    effects = [(use * sizes + 1e-12)[tokens] for tokens in layout.token_ranges]
    return [(block.columns, e / e.sum()) for block, e in zip(layout.tokens, effects, strict=True)]
