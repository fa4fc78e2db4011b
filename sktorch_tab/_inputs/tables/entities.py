"""Rows that repeat several measurements, as the visits of one customer do."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from sktorch_tab._inputs.scales import are_steps

MIN_VALUES, MIN_ENTITIES, MIN_ROWS_EACH = 20, 30, 2.9
MAX_COMPARED = 8
# Two entities may agree in two traits by chance, so further traits split a few of them.
MAX_SPLIT = 1.3
# Columns that follow each other this closely repeat together without any entity behind them.
MAX_CORRELATION = 0.9
# Chance must make this many times as many combinations as there are.
BEYOND_CHANCE = 2.0
# The share of the target's variance that entities must have to themselves to be worth a word.
MIN_OWN_SHARE = 0.1
# Rounded columns, such as two times of a timetable, betray an entity only from this many on.
MIN_ROUNDED_TRAITS = 3


@dataclass(frozen=True)
class Entities:
    """Each row's entity, and the readings that are constant within one."""

    numbers: np.ndarray
    traits: list[int]

    def units(self, copies: np.ndarray | None) -> np.ndarray:
        """Return what to hold out together, so that half the entities are met as new ones."""
        rows = np.arange(len(self.numbers)) if copies is None else copies
        return np.where(self.numbers % 2, -self.numbers, rows)


def find_entities(
    numbers: dict[int, np.ndarray], rows: np.ndarray, target: np.ndarray
) -> Entities | None:
    """Return the entities that `rows` show, if a model could memorise their targets."""
    some = {position: column[rows] for position, column in numbers.items()}
    values = {position: _numbered(column) for position, column in some.items()}
    repeating = [
        position
        for position, found in values.items()
        if MIN_VALUES <= found.max() + 1 <= len(found) / MIN_ROWS_EACH
    ]
    repeating = sorted(repeating, key=lambda position: -values[position].max())[:MAX_COMPARED]
    for a, b in combinations(repeating, 2):
        entities = _combined(values[a], values[b])
        if not MIN_ENTITIES <= (count := entities.max() + 1) <= len(entities) / MIN_ROWS_EACH:
            continue
        shuffled = np.random.default_rng(0).permutation(values[b])
        if _combined(values[a], shuffled).max() < BEYOND_CHANCE * count:
            continue
        if abs(pd.Series(some[a]).corr(pd.Series(some[b]), "spearman")) > MAX_CORRELATION:
            continue
        traits = [a, b]
        for position, found in values.items():
            finer = _combined(entities, found)
            if position not in traits and found.any() and finer.max() < MAX_SPLIT * count:
                entities, traits = finer, [*traits, position]
        is_telling = len(traits) >= MIN_ROUNDED_TRAITS or not any(
            are_steps(some[p]) for p in (a, b)
        )
        is_telling &= entities.max() < len(entities) / MIN_ROWS_EACH
        if is_telling and _have_own_targets(entities, [*some.values()], target[rows]):
            return Entities(
                reduce(_combined, (_numbered(numbers[p]) for p in traits)), sorted(traits)
            )
    return None


def _have_own_targets(entities: np.ndarray, numbers: list[np.ndarray], target: np.ndarray) -> bool:
    """Return whether the rows of an entity have more in common than `numbers` explain."""
    ranks = pd.DataFrame(np.column_stack(numbers)).rank(pct=True).fillna(0.5).to_numpy()
    basis = np.c_[np.ones(len(target)), ranks, ranks**2]
    rest = target - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ target)[0]
    sizes, sums = np.bincount(entities), np.bincount(entities, rest)
    others = (sums[entities] - rest) / np.maximum(sizes[entities] - 1, 1)
    return bool(np.mean(rest * others) > MIN_OWN_SHARE * target.var())


def _numbered(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _numbered(first * (second.max() + 1) + second)
