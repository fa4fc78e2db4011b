"""Random dilated kernels, and the statistics of their outputs over time.

This follows MiniRocket and MultiRocket (Dempster, Schmidt and Webb 2021; Tan et al. 2022). Each
kernel is a random filter that is never trained. Its threshold is its output at a random position
of the training data, and its main feature is the proportion of positions above that threshold.
"""

import torch
from torch import Tensor, nn

# A hard threshold would turn a rounding error into a jump, and predictions would differ between
# float32, float64 and ONNX. So it is a clipped line, whose half-width is this fraction of the
# outputs' typical distance from the threshold.
THRESHOLD_WIDTH = 0.05
MIN_THRESHOLD_WIDTH = 3e-4


class KernelBank(nn.Module):
    """Layers of `n_kernels` kernels. A layer has one dilation, and reads `n_picks` input columns.

    `columns` holds all sequences end to end: (columns, rows * steps). `taps` indexes its second
    axis: (layers, taps, rows, positions). The result has shape (rows, features). Every kernel
    gives the proportion of positions above its threshold. In addition, `n_placed` kernels tell
    where in the sequence those positions lie, `n_peaks` give their maximum, and `n_sizes` give
    their mean absolute distance from the threshold.

    A patch is the values under a kernel. With `centres`, its mean is subtracted. With `min_size`,
    it is divided by `sqrt(mean square + min_size**2)`, so that only its shape counts.
    """

    columns: Tensor
    weight: Tensor

    def __init__(
        self,
        n_layers: int,
        n_taps: int,
        n_picks: int,
        n_kernels: int,
        n_placed: int,
        n_peaks: int,
        n_sizes: int,
        centres: bool,
        min_size: float | None,
    ) -> None:
        super().__init__()
        self.counts = n_kernels, 2 * n_placed, n_peaks, n_sizes
        self.n_placed = n_placed
        self.n_peaks = n_peaks
        self.n_sizes = n_sizes
        self.centres = centres
        self.min_size = min_size
        self.register_buffer("columns", torch.zeros(n_layers, n_picks, dtype=torch.int64))
        # The last input is a constant one, whose weight is minus the threshold.
        shape = n_layers, n_taps * n_picks + 1, n_kernels
        self.register_buffer("weight", torch.zeros(shape, dtype=torch.float32))
        self.views = [n_layers * n for n in self.counts if n]

    def forward(self, columns: Tensor, taps: Tensor, windows: Tensor) -> Tensor:
        """`windows`, (rows, 3, positions), are pooling weights: a constant and two cosines."""
        outputs = self._patches(columns, taps).mT.bmm(self.weight).unflatten(1, taps.shape[2:])
        extremes = []
        if self.n_peaks:
            extremes.append(outputs[..., : self.n_peaks].amax(2))
        if self.n_sizes:
            extremes.append((windows[:, :1] @ outputs[..., -self.n_sizes :].abs())[:, :, 0])
        above = outputs.clamp_(-1, 1)
        if self.n_placed:
            proportions, placed = (windows @ above).split([1, 2], 2)
            pooled = [proportions, placed[..., : self.n_placed].flatten(2)]
        else:
            pooled = [windows[:, :1] @ above]
        # The arcsine stabilises the variance of a proportion, so that rare events count too.
        pooled[0] = (0.999 * pooled[0][:, :, 0]).asin()
        return torch.cat([values.transpose(0, 1).flatten(1) for values in pooled + extremes], 1)

    def draw(
        self, columns: Tensor, taps: Tensor, picks: Tensor, generator: torch.Generator
    ) -> None:
        """Draw the kernels, and set each threshold to the output at a random position of `taps`."""
        n_layers, n_picks = picks.shape
        self.columns.copy_(picks)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float32)

        n_kernels = self.weight.shape[2]
        shape = n_layers, 1, taps.shape[1], n_kernels
        shapes = torch.randn(shape, generator=generator, dtype=torch.float32)
        # A kernel adds or subtracts a log-uniform number of its layer's columns.
        n_used = ((n_picks + 1) ** uniform(n_layers, 1, 1, n_kernels)).floor()
        draws = uniform(n_layers, n_picks, 1, n_kernels)
        signs = (uniform(*draws.shape) - 0.5).sign() * (draws.argsort(1) < n_used)
        kernels = (shapes * signs).flatten(1, 2).to(columns.dtype)
        kernels /= kernels.square().sum(1, keepdim=True).sqrt().clamp(min=1e-6)

        outputs = self._patches(columns, taps)[:, :-1].mT.bmm(kernels)
        chosen = (uniform(n_layers, 1, n_kernels) * outputs.shape[1]).long()
        thresholds = outputs.gather(1, chosen)
        typical = (outputs - thresholds).abs().sqrt().mean(1, keepdim=True).square()
        widths = (THRESHOLD_WIDTH * typical).clamp(min=MIN_THRESHOLD_WIDTH)
        self.weight.copy_(torch.cat([kernels, -thresholds], 1) / widths)

    def _patches(self, columns: Tensor, taps: Tensor) -> Tensor:
        """Return the kernels' inputs, of shape (layers, inputs, rows * positions)."""
        picked = columns[self.columns]
        patches = picked.gather(2, taps.flatten(1)[:, None].expand(-1, picked.shape[1], -1))
        patches = patches.unflatten(2, (taps.shape[1], -1))
        if self.centres:
            patches = patches - patches.mean(2, keepdim=True)
        patches = patches.flatten(1, 2)
        if self.min_size is not None:
            patches = patches * (patches.square().mean(1, keepdim=True) + self.min_size**2).rsqrt()
        return torch.cat([patches, torch.ones_like(patches[:, :1])], 1)
