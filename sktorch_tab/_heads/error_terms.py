"""A small boosted model of how large errors are: a product with a factor for each clue."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sktorch_tab._graph import Graph, onnx_ramps
from sktorch_tab._storage.records import stored

# The best few binnings share some steps before all are compared again.
N_BEST, N_STEPS = 8, 7
# With this many rows the evidence must be one higher: a few large errors then pass for a pattern.
FEW_ROWS = 500
MIN_BIN_ROWS = 30


class Taste(NamedTuple):
    """Which errors a model follows."""

    power: float  # Of the errors whose mean is fitted. A higher one looks further into the tail.
    cap: float  # In mean errors, the most that one counts for.
    smoothing: float  # A bin's effect is shrunk as if it had this many more typical rows.
    rate: float = 0.25
    max_steps: int = 56
    # In deviations, what a binning's evidence must exceed, besides an allowance for many clues.
    min_evidence: float = -1.0
    evidence_power: float = 1.0  # A lower one lets the largest errors prove less.


class GraphClues(NamedTuple):
    """A graph's matrix of inputs, which has the codes before the numbers."""

    X: str
    n_codes: int
    width: int


@stored("error term")
@dataclass(frozen=True)
class Term:
    """A factor on the size of the error, which follows one clue between some points."""

    clue: int  # The prediction is the first, then come the numbers, and then the codes.
    points: np.ndarray
    log_factors: np.ndarray

    def logs(self, values: np.ndarray) -> np.ndarray:
        """Return the logarithm of each row's factor."""
        return np.interp(values, self.points, self.log_factors)

    def times(self, other: Self) -> Term:
        """Return the product with another term of the same clue."""
        points = np.union1d(self.points, other.points)
        return Term(self.clue, points, self.logs(points) + other.logs(points))

    def onnx_logs(self, graph: Graph, mean: str, clues: GraphClues) -> str:
        """Return what `logs` gives, as a column."""
        place, values = self.clue - 1 + clues.n_codes, mean
        if self.clue:
            values = graph.cast(graph("Gather", clues.X, [place % clues.width], axis=1), np.float64)
        if self.clue and place >= clues.width:
            # A ramp for each of thousands of levels would take too much memory.
            codes = graph.cast(graph("Min", values, float(self.points[-1])), np.int64)
            return graph("Gather", self.logs(np.arange(self.points[-1] + 1)), codes)
        rises = graph("Mul", onnx_ramps(graph, values, self.points), np.diff(self.log_factors))
        return graph("Add", graph("ReduceSum", rises, [1]), self.log_factors[0])


def factors(terms: list[Term], clues: list[np.ndarray]) -> np.ndarray:
    """Return each row's product of the terms."""
    return np.exp(sum((term.logs(clues[term.clue]) for term in terms), np.zeros(len(clues[0]))))


def onnx_factors(graph: Graph, terms: list[Term], mean: str, clues: GraphClues) -> str:
    """Return what `factors` gives, as a column."""
    logs = [term.onnx_logs(graph, mean, clues) for term in terms]
    return graph("Exp", graph("Sum", graph("Mul", mean, 0.0), *logs))


class Binning:
    """The rows in bins along one clue, none of them empty."""

    def __init__(self, clue: int, values: np.ndarray, bins: np.ndarray) -> None:
        counts = np.bincount(bins)
        self.clue, self.values = clue, values
        self.bins, self.counts = (np.cumsum(counts > 0) - 1)[bins], counts[counts > 0]
        self.points = np.bincount(self.bins, values) / self.counts

    def evidence(self, standardised: np.ndarray) -> float:
        """Return by how many deviations the bins' means differ more than chance would have them."""
        sums, freedom = np.bincount(self.bins, standardised), len(self.counts) - 1
        return float(((sums**2 / self.counts).sum() - freedom) / (2 * freedom) ** 0.5)

    def step(self, sizes: np.ndarray, taste: Taste) -> Term:
        """Return a term that goes part of the way to each bin's mean of `sizes`."""
        means = (np.bincount(self.bins, sizes) + taste.smoothing) / (self.counts + taste.smoothing)
        return Term(self.clue, self.points, taste.rate / taste.power * np.log(means))


def binnings(clues: list[np.ndarray], n_codes: int, n_bins: tuple[int, ...]) -> list[Binning]:
    """Return the ways to bin the rows. The last `n_codes` clues are level codes."""
    found: list[Binning] = []
    for clue, values in enumerate(clues):
        ways = (
            [values.astype(np.intp)]
            if clue >= len(clues) - n_codes
            else _quantile_bins(values, n_bins)
        )
        own = [Binning(clue, values, bins) for bins in ways]
        found += {len(way.counts): way for way in own if len(way.counts) > 1}.values()
    return found


def boosted(ways: list[Binning], distances: np.ndarray, taste: Taste, repeats: float) -> list[Term]:
    """Return a term for each clue that tells long distances from short ones.

    A row appears `repeats` times on average, which makes chance look like evidence.
    """
    terms: dict[int, Term] = {}
    needed = taste.min_evidence + np.log(max(len({way.clue for way in ways}), 1)) / 2
    needed += FEW_ROWS * repeats / len(distances)
    best: list[Binning] = []
    for step in range(taste.max_steps if ways and distances.any() else 0):
        sizes = np.minimum(distances / distances.mean(), taste.cap) ** taste.power
        sizes /= sizes.mean()
        judged = sizes**taste.evidence_power
        standardised = (judged - judged.mean()) / (judged.std() * repeats**0.5 + 1e-9)
        is_scan = step % N_STEPS == 0
        evidence = {way: way.evidence(standardised) for way in (ways if is_scan else best)}
        best = sorted(evidence, key=evidence.__getitem__, reverse=True)[:N_BEST]
        if evidence[best[0]] >= needed:
            term = best[0].step(sizes, taste)
            distances = distances / np.exp(term.logs(best[0].values))
            terms[term.clue] = term.times(terms[term.clue]) if term.clue in terms else term
        elif is_scan:
            break
    return list(terms.values())


def _quantile_bins(values: np.ndarray, counts: tuple[int, ...]) -> list[np.ndarray]:
    ordered, ways = np.sort(values), []
    for n_bins in counts:
        edges = ordered[np.arange(1, n_bins) * len(values) // n_bins]
        # A value that many rows share gets a bin of its own.
        shared = edges[1:][edges[1:] == edges[:-1]]
        # So does the lowest, which is the count of every unseen category.
        shared = np.r_[shared, np.intersect1d(ordered[0], ordered[MIN_BIN_ROWS:][:1])]
        edges = np.unique(np.r_[edges, np.nextafter(shared, np.inf)])
        ways.append(edges.searchsorted(values, "right"))
    return ways
