"""Each raw column's contribution to each prediction, by integrated gradients.

The method is that of Sundararajan, Taly and Yan (2017), applied after the first layer. That layer's
pre-activations ("sums") are a sum of one term for each column. The output's gradient with respect
to the sums is averaged along the straight line from a reference point to the row's own sums. A
column's contribution is that mean gradient times the change in its term. The reference point is
the mean over synthetic typical rows, since a fitted model holds no training rows.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from sktorch_tab._heads.classification import ClassificationHead, ProbabilityHead
from sktorch_tab._heads.head import Head
from sktorch_tab._heads.means import LogLinkHead
from sktorch_tab._layers.tensors import remembered
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.nn.first_layer import TableNetwork
from sktorch_tab._training.inference import chunk_rows, module_outputs
from sktorch_tab._training.loader import as_tensor
from sktorch_tab._utils.rows import Inputs, Ragged, batch_of, values_per_row

BASELINE = "baseline"
N_POINTS = 2  # The points on the line at which the gradient is taken.
TYPICAL_ROWS = 256
THINNING = 3  # The odd power by which `_quantiles` crowds a one-sided column's values together.
# These bound the memory of a chunk: its activations, and its rows times columns times outputs.
MAX_ROWS = 240
MAX_CREDITS = 2**20


def totals(head: Head, outputs: np.ndarray) -> np.ndarray:
    """Return what contributions sum to, (rows, answers): predictions, their logs, or log-odds."""
    if isinstance(head, ClassificationHead):
        return _log_odds(head.corrected(outputs))
    if isinstance(head, ProbabilityHead):
        return head.corrected(outputs)
    predictions = head.predictions(outputs).reshape(len(outputs), -1)
    if isinstance(head, LogLinkHead):
        # A target that was always zero is predicted as exactly that.
        return np.log(np.maximum(predictions, np.finfo(float).tiny))
    return predictions


def _log_odds(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 2:
        return np.diff(logits)
    logs = special.log_softmax(logits, axis=1)
    is_top = np.arange(logs.shape[1]) == logs.argmax(1)[:, None]
    # One minus the top probability may round to zero, so there the others are summed instead.
    others = np.where(is_top, -np.inf, logs)
    return logs - np.where(
        is_top, special.logsumexp(others, axis=1, keepdims=True), np.log1p(-np.exp(others))
    )


class Explainer:
    """Splits one network's answers, less its `baseline`, among the raw columns."""

    def __init__(self, module: TableNetwork, head: Head, layout: Layout, n_columns: int) -> None:
        self.module = module
        self.head = head
        self.n_columns = n_columns
        inputs_of: dict[tuple[int, ...], list[int]] = {}
        for index, block in enumerate(layout.dense):
            inputs_of.setdefault(block.columns, []).append(index)
        self.groups = list(inputs_of.values())
        self.owners = list(inputs_of)  # The raw columns that each group of inputs comes from.
        self.token_columns = np.concatenate([[], *(b.columns for b in layout.tokens)]).astype(int)
        self.is_used = np.zeros(n_columns, bool)
        for any_block in layout.blocks:
            self.is_used[np.asarray(any_block.columns, int)] = True
        weights = [*module.state_dict().values()]
        self.sums, self.parts, self.outputs = remembered(
            module, "reference", weights, lambda: self._reference(layout)
        )
        self.means = remembered(module, "mean credits", weights, lambda: self._means(layout))
        self.baseline = totals(head, self.outputs)[0] + self.means.sum(1)

    def chunks(self, inputs: Inputs, outputs: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield rows and their contributions, (rows, answers, columns), given their outputs."""
        return ((rows, values - self.means) for rows, values in self._uncentred(inputs, outputs))

    def _means(self, layout: Layout) -> np.ndarray:
        """Return each column's mean contribution to typical rows. It is moved into the baseline."""
        typical = _typical_inputs(layout)
        outputs = module_outputs(self.module, typical, "cpu")
        sums = [values.sum(0) for _, values in self._uncentred(typical, outputs)]
        return np.sum(sums, 0) / TYPICAL_ROWS

    def _uncentred(self, inputs: Inputs, outputs: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        most = max(1, MAX_CREDITS // (self.n_columns * self.head.n_outputs))
        size = min(MAX_ROWS, most, chunk_rows(values_per_row(inputs)))
        for start in range(0, len(outputs), size):
            rows = slice(start, start + size)
            yield rows, self._through_head(self._credits(inputs, rows), outputs[rows])

    @torch.no_grad()
    def _reference(self, layout: Layout) -> tuple[Tensor, Tensor, np.ndarray]:
        """Return the reference point's sums, each group's term in them, and its outputs."""
        module = self.module
        typical = self._batch(_typical_inputs(layout), slice(None))
        sums = module.first_layer(**typical).mean(2, keepdim=True)
        each = [part.mean(2).flatten() for part in module.parts(self.groups, **typical)]
        parts = torch.stack(each) if each else sums.new_zeros(0, sums.numel())
        return sums, parts, module.finish(sums).mean(0).T.double().numpy()

    def _batch(self, inputs: Inputs, rows: slice) -> dict[str, Any]:
        batch = {name: as_tensor(values, "cpu") for name, values in batch_of(inputs, rows).items()}
        return {
            n: x.to(self.module.dtype) if x.is_floating_point() else x for n, x in batch.items()
        }

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _credits(self, inputs: Inputs, rows: slice) -> np.ndarray:
        """Return what each column adds to the network's outputs: (columns, rows, outputs)."""
        batch = self._batch(inputs, rows)
        if has_tokens := "tokens" in batch:
            batch["token_weights"] = batch["token_weights"].clone().requires_grad_()
        with torch.set_grad_enabled(has_tokens):
            sums = self.module.first_layer(**batch)
        n_rows = sums.shape[2]
        credits = np.zeros((self.n_columns, n_rows, self.head.n_outputs))
        for output, gradients in self._mean_gradients(sums.detach()):
            own = credits[..., output]
            with torch.no_grad():
                of_groups = self.module.credits(self.groups, gradients, **batch)
                of_groups -= self.parts @ gradients.flatten(0, 1)
            for columns, values in zip(self.owners, of_groups.numpy(), strict=True):
                for column in columns:
                    own[column] += values / len(columns)
            if has_tokens:
                # The sums are linear in the tokens' weights, and the typical row has no tokens.
                weights = batch["token_weights"]
                (by_weight,) = torch.autograd.grad(sums, weights, gradients, retain_graph=True)
                of_tokens = self.token_columns[batch["tokens"].numpy()]
                token_rows = np.arange(n_rows).repeat(inputs["tokens"][rows].lengths)
                np.add.at(own, (of_tokens, token_rows), (by_weight * weights.detach()).numpy())
        return credits

    def _mean_gradients(self, sums: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield each output's gradient, averaged along the line by Gauss-Legendre quadrature."""
        nodes, weights = np.polynomial.legendre.leggauss(N_POINTS)
        points = [self.sums.lerp(sums, (node + 1) / 2).requires_grad_() for node in nodes.tolist()]
        outputs = torch.stack([self.module.finish(point).mean(0) for point in points], 2)
        outputs = outputs.sum(1) @ outputs.new_tensor(weights / 2)
        # A softmax depends only on differences, so the first class needs no gradient of its own.
        is_relative = isinstance(self.head, ClassificationHead)
        for output in range(is_relative, len(outputs)):
            value = outputs[output] - outputs[0] if is_relative else outputs[output]
            first, *others = torch.autograd.grad(value, points, retain_graph=True)
            yield output, sum(others, first)

    def _through_head(self, credits: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Convert contributions to the network's outputs into contributions to `totals`.

        The head may be nonlinear. So a column's effect is the mean of two changes: from adding it
        first, to the reference point, and from adding it last, after all other columns.
        """
        wanted = totals(self.head, outputs) - totals(self.head, self.outputs)
        columns, rows = np.nonzero(credits.any(2))
        steps = credits[columns, rows]
        effects = np.zeros((*wanted.shape, self.n_columns))
        if len(steps):
            first = self.outputs + steps
            last = outputs[rows] - steps
            gains = totals(self.head, first) - totals(self.head, last) + wanted[rows]
            effects[rows, :, columns] = gains / 2
        # The approximations leave a remainder, which is split in proportion to the effects.
        sizes = np.abs(effects) + 1e-100 * self.is_used
        shares = sizes / np.maximum(sizes.sum(2, keepdims=True), 1e-200)
        return effects + shares * (wanted - effects.sum(2))[..., None]


def _typical_inputs(layout: Layout) -> Inputs:
    """Return synthetic rows whose inputs are independent, each distributed as in training."""
    ranks = (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
    numbers = np.zeros((TYPICAL_ROWS, len(layout.numbers)))
    codes = np.zeros((TYPICAL_ROWS, len(layout.codes)), np.int32)
    for column, number in zip(numbers.T, layout.numbers, strict=True):
        column[:] = _quantiles(number.knots, ranks)
    for values, code in zip(codes.T, layout.codes, strict=True):
        # The known categories' frequencies may sum to less than one. The rest gets code 0, unknown.
        values[:] = (np.cumsum(code.shares).searchsorted(ranks) + 1) % (len(code.shares) + 1)
    rng = np.random.default_rng(0)
    inputs: Inputs = {"X": rng.permuted(numbers, axis=0), "codes": rng.permuted(codes, axis=0)}
    if layout.tokens:
        for name, dtype in [("tokens", np.int32), ("token_weights", np.float64)]:
            inputs[name] = Ragged.from_lengths(np.zeros(0, dtype), np.zeros(TYPICAL_ROWS, int), 0)
    return inputs


def _quantiles(knots: Sequence[float], ranks: np.ndarray) -> np.ndarray:
    """Estimate a scaled column's quantiles from its knots, and from its median, which is zero."""
    points = np.array(knots, float)
    # The nearest inner knot moves onto the median, or the tiny gap would get a full bin's rows.
    if len(points) and 0 < (nearest := np.abs(points).argmin()) < len(points) - 1:
        points[nearest] = 0
    points = np.union1d(points, 0)
    below = points[points <= 0]
    above = points[points >= 0]
    indices = np.r_[np.linspace(-1, 0, len(below)), np.linspace(0, 1, len(above))]
    # If the median is the lowest or highest value, as for rare counts, most rows lie close to it.
    power = THINNING if min(len(below), len(above)) == 1 else 1
    return np.interp((2 * ranks - 1) ** power, indices, np.r_[below, above])


def as_frame(values: np.ndarray, head: Head, labels: Sequence[Any], index: Any) -> pd.DataFrame:
    """Label contributions of shape (rows, answers, columns and the baseline)."""
    columns = pd.Index([*labels, BASELINE], tupleize_cols=False)
    if (n_answers := values.shape[1]) > 1:
        names: Any = getattr(head, "classes", getattr(head, "levels", None))
        answers = names if np.shape(names) == (n_answers,) else range(n_answers)
        columns = pd.MultiIndex.from_product([answers, columns])
    return pd.DataFrame(values.reshape(len(values), -1), index, columns, copy=False)
