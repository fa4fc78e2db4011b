"""The fixed kernels that suit some sequences."""

import math
from typing import Any

import numpy as np

from sktorch_tab._inputs.sequences import SequenceEncoder
from sktorch_tab.nn._steps import GAP_REACH

N_LAYERS, N_TAPS, MAX_PICKS = 12, 9, 4
# In deviations of the input, a patch that is flatter than this has no shape.
MIN_SIZE = 0.01
# Whether a bank reads changes; the kernels in a layer, and those with places, peaks and sizes;
# whether they are blind to a patch's level; and to its size.
BANKS = (
    (False, 192, 64, 64, 64, True, None),
    (True, 128, 0, 0, 0, True, None),
    (False, 128, 0, 64, 0, True, MIN_SIZE),
    (True, 128, 0, 0, 0, True, MIN_SIZE),
    (False, 64, 32, 0, 0, False, None),
)
# Kernels skip steps as long as this many places are left, but no more than their taps cover.
MIN_PLACES, MAX_STRIDE = 100, 7
MAX_POINTS, MAX_LAST, MAX_OUTLINE, N_WAVES = 64, 16, 512, 512
INPUT_LIMIT, FEATURE_LIMIT = 8.0, 12.0


def kernel_arguments(encoder: SequenceEncoder) -> dict[str, Any]:
    """Return the arguments of a `KernelPath` that depend on the input alone."""
    n_features, length = len(encoder.scales), int(encoder.typical_length)
    # The widest kernel spans a typical sequence.
    dilations = np.geomspace(1, max(1, (length - 1) / (N_TAPS - 1)), N_LAYERS).astype(int).tolist()
    shared = {"n_picks": min(n_features, MAX_PICKS)}
    names = ("n_kernels", "n_placed", "n_peaks", "n_sizes", "centres", "min_size")
    n_steps = min(length, max(1, MAX_OUTLINE // n_features))
    return {
        "n_features": n_features,
        "banks": [(reads, shared | dict(zip(names, own, strict=True))) for reads, *own in BANKS],
        "dilations": dilations,
        "n_taps": N_TAPS,
        # An odd stride keeps in step with no period of two or four.
        "stride": max(s for s in range(1, MAX_STRIDE + 1, 2) if s == 1 or length >= s * MIN_PLACES),
        "n_smoothings": int(math.log2(max(dilations))),
        "n_points": min(MAX_POINTS, n_steps),
        "n_last": min(MAX_LAST, n_steps),
        "n_waves": N_WAVES,
        "gap_reach": GAP_REACH,
        "input_limit": INPUT_LIMIT,
        "feature_limit": FEATURE_LIMIT,
    }
