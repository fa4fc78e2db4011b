"""Generated data for examples and tests: a catalogue of stars."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state, check_scalar

__all__ = ["STAR_TYPES", "make_stars"]

STAR_TYPES = (
    "Red Dwarf",
    "Brown Dwarf",
    "White Dwarf",
    "Main Sequence",
    "Super Giant",
    "Hyper Giant",
)

_SUN_KELVIN = 5772
_SUN_MAGNITUDE = 4.83
# For each type: lowest and highest temperature in kelvin, smallest and largest radius in suns.
_RANGES = np.array(
    [
        (2700, 3700, 0.15, 0.6),
        (1300, 2600, 0.07, 0.13),
        (7000, 25000, 0.008, 0.015),
        (4300, 35000, 0.7, 9),
        (3300, 30000, 20, 110),
        (3300, 9000, 700, 1900),
    ]
)
_MAIN_SEQUENCE = STAR_TYPES.index("Main Sequence")
# Each spectral class, the temperature at which it starts, and its colour.
_SPECTRA = (
    ("M", 0, "red"),
    ("K", 3700, "orange"),
    ("G", 5200, "yellow"),
    ("F", 6000, "yellow white"),
    ("A", 7500, "white"),
    ("B", 10000, "blue white"),
    ("O", 25000, "blue"),
)


def make_stars(n_samples: int = 240, *, return_X_y: bool = False, random_state: Any = None) -> Any:
    """Generate a synthetic catalogue of stars. None of them is a real star.

    Temperature and radius are drawn from a range for each type. Luminosity follows from them
    by the Stefan-Boltzmann law, with some scatter, and magnitude follows from luminosity.
    Colours are spelt untidily, as people type them.

    Parameters
    ----------
    n_samples : int, default=240
        The number of stars, spread evenly over the six types.
    return_X_y : bool, default=False
        Whether to return `Type` apart from the other columns.
    random_state : int, RandomState or None, default=None
        Pass an integer for the same catalogue each time.

    Returns
    -------
    DataFrame, or (DataFrame, Series)
        `Temperature` in kelvin, luminosity `L` and radius `R` in suns, absolute magnitude
        `A_M`, `Color`, `Spectral_Class`, and `Type`, an index into `STAR_TYPES`.

    Examples
    --------
    >>> make_stars(60, random_state=0).columns.tolist()
    ['Temperature', 'L', 'R', 'A_M', 'Color', 'Spectral_Class', 'Type']
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    rng = np.random.RandomState() if random_state is None else check_random_state(random_state)
    types = rng.permutation(np.arange(n_samples) % len(STAR_TYPES))
    coolest, hottest, smallest, largest = _RANGES[types].T
    heat, size = rng.uniform(size=(2, n_samples))
    size = np.where(types == _MAIN_SEQUENCE, heat, size)  # There, hotter stars are larger.
    temperature = np.round(coolest * (hottest / coolest) ** heat).astype(int)
    radius = smallest * (largest / smallest) ** size
    luminosity = radius**2 * (temperature / _SUN_KELVIN) ** 4 * rng.lognormal(0, 0.1, n_samples)
    classes, starts, colors = (np.array(part) for part in zip(*_SPECTRA, strict=True))
    spectrum = np.searchsorted(starts, temperature, side="right") - 1
    stars = pd.DataFrame(
        {
            "Temperature": temperature,
            "L": luminosity,
            "R": radius,
            "A_M": np.round(_SUN_MAGNITUDE - 2.5 * np.log10(luminosity), 2),
            "Color": [_untidy(color, rng) for color in colors[spectrum].tolist()],
            "Spectral_Class": classes[spectrum],
            "Type": types,
        }
    )
    return (stars.drop(columns="Type"), stars["Type"]) if return_X_y else stars


def _untidy(color: str, rng: np.random.RandomState) -> str:
    cased = (color.capitalize(), color.title(), color)[rng.choice(3, p=[0.6, 0.2, 0.2])]
    return cased.replace(" ", rng.choice(["-", " ", " - "])) + " " * (rng.uniform() < 0.1)
