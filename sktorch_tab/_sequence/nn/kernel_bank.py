"""Random dilated kernels, and the statistics of their outputs over time.

The idea is that of MiniRocket and MultiRocket (Dempster, Schmidt and Webb 2021; Tan et al. 2022).
"""

import torch
from torch import Tensor, nn

# A threshold is a ramp, this wide in typical distances from it. Unlike a step, it keeps rounding
# errors small, so that a row's answer is the same in every number format and in ONNX.
RAMP_WIDTH, MIN_RAMP_WIDTH = 0.05, 3e-4


class KernelBank(nn.Module):
    """Layers of kernels. A layer has one dilation, and reads `n_picks` of the input's columns.

    The columns hold all rows end to end: (columns, rows * steps). The taps point into them:
    (layers, taps, rows, places). The result has shape (rows, width), and holds for every
    kernel the share of the steps above its threshold. Some kernels add where those steps lie, their
    peak, or their mean distance from the threshold.

    A kernel is blind to a patch's level if `centres`, and also to its size if `min_size` is set.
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
        self.n_placed, self.n_peaks, self.n_sizes = n_placed, n_peaks, n_sizes
        self.centres, self.min_size = centres, min_size
        self.register_buffer("columns", torch.zeros(n_layers, n_picks, dtype=torch.int64))
        # The last input is a constant, which meets the threshold.
        shape = n_layers, n_taps * n_picks + 1, n_kernels
        self.register_buffer("weight", torch.zeros(shape, dtype=torch.float32))
        self.views = [n_layers * n for n in self.counts if n]

    def forward(self, columns: Tensor, taps: Tensor, windows: Tensor) -> Tensor:
        """`windows` weigh the places of each row in three ways: (rows, 3, places)."""
        outputs = self._patches(columns, taps).mT.bmm(self.weight).unflatten(1, taps.shape[2:])
        peaks = [outputs[..., : self.n_peaks].amax(2)] if self.n_peaks else []
        sizes = (
            [(windows[:, :1] @ outputs[..., -self.n_sizes :].abs())[:, :, 0]]
            if self.n_sizes
            else []
        )
        above = outputs.clamp_(-1, 1)
        if self.n_placed:
            shares, placed = (windows @ above).split([1, 2], 2)
            pooled = [shares, placed[..., : self.n_placed].flatten(2)]
        else:
            pooled = [windows[:, :1] @ above]
        # The arcsine gives a change in a rare event as much room as one in a common event.
        pooled[0] = (0.999 * pooled[0][:, :, 0]).asin()
        return torch.cat(
            [values.transpose(0, 1).flatten(1) for values in pooled + peaks + sizes], 1
        )

    def draw(
        self, columns: Tensor, taps: Tensor, picks: Tensor, generator: torch.Generator
    ) -> None:
        """Draw the kernels, and set each threshold to the output at one of the places of `taps`."""
        (n_layers, n_taps), n_picks = taps.shape[:2], picks.shape[1]
        self.columns.copy_(picks)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float32)

        n_kernels = self.weight.shape[2]
        shape = n_layers, 1, n_taps, n_kernels
        shapes = torch.randn(shape, generator=generator, dtype=torch.float32)
        # A kernel adds or subtracts some of the picks, and more often few than many.
        n_used = ((n_picks + 1) ** uniform(n_layers, 1, 1, n_kernels)).floor()
        draws = uniform(n_layers, n_picks, 1, n_kernels)
        signs = (uniform(*draws.shape) - 0.5).sign() * (draws.argsort(1) < n_used)
        kernels = (shapes * signs).flatten(1, 2).to(columns.dtype)
        kernels /= kernels.square().sum(1, keepdim=True).sqrt().clamp(min=1e-6)

        outputs = self._patches(columns, taps)[:, :-1].mT.bmm(kernels)
        chosen = (uniform(n_layers, 1, n_kernels) * outputs.shape[1]).long()
        thresholds = outputs.gather(1, chosen)
        typical = (outputs - thresholds).abs().sqrt().mean(1, keepdim=True).square()
        widths = (RAMP_WIDTH * typical).clamp(min=MIN_RAMP_WIDTH)
        self.weight.copy_(torch.cat([kernels, -thresholds], 1) / widths)

    def _patches(self, columns: Tensor, taps: Tensor) -> Tensor:
        """Return what the kernels see, of shape (layers, inputs, rows * places)."""
        picked, at = columns[self.columns], taps.flatten(1)[:, None]
        patches = picked.gather(2, at.expand(-1, picked.shape[1], -1))
        patches = patches.unflatten(2, (taps.shape[1], -1))
        if self.centres:
            patches = patches - patches.mean(2, keepdim=True)
        patches = patches.flatten(1, 2)
        if self.min_size is not None:
            patches = patches * (patches.square().mean(1, keepdim=True) + self.min_size**2).rsqrt()
        return torch.cat([patches, torch.ones_like(patches[:, :1])], 1)
