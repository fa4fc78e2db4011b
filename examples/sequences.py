"""Classify sequences: synthetic waves of unequal length, or those in an .npz file."""

import numpy as np
from report import run
from scipy import signal

from sktorch_tab import SequenceClassifier

SHAPES = {"sine": np.sin, "square": signal.square, "sawtooth": signal.sawtooth}


def waves(n_samples=300, longest=80):
    """Return noisy waves, padded at the end with NaN, and the names of their shapes."""
    rng = np.random.default_rng(0)
    X, y = np.full((n_samples, longest), np.nan), rng.choice(list(SHAPES), n_samples)
    for row, shape in zip(X, y, strict=True):
        phase = rng.uniform(0.15, 0.4) * np.arange(rng.integers(longest // 2, longest))
        row[: len(phase)] = rng.normal(SHAPES[shape](phase + rng.uniform(0, 6)), 0.3)
    return X, y


def main(argv=None):
    # By default, so few sequences get the fixed kernels alone, which have no learning curves.
    model = SequenceClassifier(architecture="both", random_state=0)
    run("sequences", __doc__, model, waves, lambda ax, steps: ax.plot(steps, linewidth=1), argv)


if __name__ == "__main__":
    main()
