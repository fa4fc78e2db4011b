"""Fits that could be slow for their size, each beside one that is not, on made-up data."""

import numpy as np
import pandas as pd
from timing import Results, limited, options, timed, with_peak

from sktorch_tab import TabularClassifier


def texts(n_long, n_rows=15_000, n_words=600_000, vocabulary=8000):
    """Return texts of which `n_long` hold half of all the words."""
    rng = np.random.default_rng(0)
    lengths = np.full(n_rows, n_words // (n_rows * (2 if n_long else 1)))
    lengths[:n_long] = n_words // (2 * max(n_long, 1))
    names = np.array([f"w{number}x" for number in range(vocabulary)])
    words = [rng.integers(vocabulary, size=length) for length in lengths]
    y = [np.mean(own % 2) > rng.normal(0.5, 0.03) for own in words]
    return pd.DataFrame({"text": [" ".join(names[own]) for own in words]}), y


def classes(n_classes, n_rows=20_000):
    """Return 20 numbers that scatter around the centre of each row's class."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    return pd.DataFrame(rng.normal(rng.normal(size=(n_classes, 20))[y])), y


CASES = {
    "even texts": (texts, 0),
    "15 long texts": (texts, 15),
    "100 classes": (classes, 100),
    "1,000 classes": (classes, 1000),
}


def measure(make, size):
    model = TabularClassifier(random_state=0, device="cpu")
    (_, seconds), megabytes = with_peak(timed, model.fit, *make(size))
    loss = model.history_["valid_loss"].min()
    return {"fit_s": seconds, "peak_mb": megabytes, "epochs": model.n_iter_, "valid_loss": loss}


def main():
    results = Results(options(__doc__, has_folder=False).parse_args().out / "corners.csv")
    with limited(1):
        for name, case in CASES.items():
            results.measure({"case": name}, measure, *case)
    results.show()


if __name__ == "__main__":
    main()
