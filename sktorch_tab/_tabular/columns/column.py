"""The base class of column encoders, the blocks of features that they make, and their registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.profile import Profile
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._utils.onnx import Graph, Source, Term
from sktorch_tab._utils.records import OneRow
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored

KINDS: list[type[Column]] = []
# Bins of a piecewise-linear encoding that should show a trend and no detail.
TREND_BINS = 4
# With fewer rows than this in the average group, a target encoding is mostly noise.
MIN_ROWS_PER_GROUP = 8


@dataclass(frozen=True)
class NumberBlock:
    """Numeric features: values of shape (rows,), or (rows, width) for a vector."""

    name: str  # As `column_kinds_["encoding"]` shows it.
    columns: tuple[int, ...]  # The positions of the raw columns that it is made from.
    knots: list[float] = field(default_factory=list)  # Bin edges of its piecewise-linear encoding.
    scale: Scale | None = None  # `TableEncoder` applies it to every value.
    is_target_encoding: bool = False
    width: int = 1


@dataclass(frozen=True)
class CodeBlock:
    """One integer for each row: 0 for an unknown category, and from 1 on for the known ones."""

    name: str
    columns: tuple[int, ...]
    shares: list[float]  # The fraction of the training rows in each known category.


@dataclass(frozen=True)
class TokenBlock:
    """A sparse matrix of shape (rows, tokens), such as a bag of words."""

    name: str
    columns: np.ndarray  # The position of the raw column behind each token.


Block = NumberBlock | CodeBlock | TokenBlock


class Layout:
    """A table's blocks in the order of the network's inputs: numbers, then codes, then tokens.

    `numbers` has one entry for each numeric input, so a block occurs in it `width` times.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.numbers = [b for b in blocks if isinstance(b, NumberBlock) for _ in range(b.width)]
        self.codes = [block for block in blocks if isinstance(block, CodeBlock)]
        self.tokens = [block for block in blocks if isinstance(block, TokenBlock)]

    @property
    def dense(self) -> list[NumberBlock | CodeBlock]:
        """The block behind each numeric input, and then that behind each code."""
        return [*self.numbers, *self.codes]

    @property
    def token_ranges(self) -> list[range]:
        """The indices of each token block within the joint vocabulary."""
        edges = accumulate((len(block.columns) for block in self.tokens), initial=0)
        return [range(start, stop) for start, stop in pairwise(edges)]

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of a network that describe its input."""
        return {
            "n_numbers": len(self.numbers),
            "cardinalities": [len(block.shares) + 1 for block in self.codes],
            "level_shares": [block.shares for block in self.codes],
            "n_tokens": sum(len(block.columns) for block in self.tokens),
        }

    def gate_groups(self) -> list[int]:
        """Return the input gate of each input. A raw column has one gate, and so do all tokens."""
        gates: dict[tuple[int, ...], int] = {}
        groups = [gates.setdefault(block.columns, len(gates)) for block in self.dense]
        return [*groups, len(gates)] if self.tokens else groups


@dataclass(frozen=True)
class EncodingOptions:
    """What a column encoder may know of the training rows, besides its own values."""

    weights: np.ndarray | None
    distinct: np.ndarray  # The indices of the rows that do not duplicate earlier ones.
    encoding: str  # "ramps" (piecewise-linear), "standard" or "none".
    n_bins: int
    embeds_all: bool  # Whether categories get embeddings however many they are.
    forecasts: bool  # Whether the rows to be predicted lie after the training rows in time.


@dataclass(frozen=True, kw_only=True)
class Column(ABC):
    """A column encoder: one way to turn a raw column into blocks of features.

    A raw column may have several encoders, and the first names its kind. In `fit`, `recognise`
    makes the encoder, `extract` takes its training values, and `learn` returns a fitted copy. For
    new rows, `read` parses the column and `encode` makes the values of its `blocks`. A new kind
    needs only `recognise` and the abstract methods. A saved model holds the dataclass fields.
    """

    kind: ClassVar[str]
    onnx_form: ClassVar[str] = "number"  # The form in which an ONNX graph takes the raw column.
    is_ordered: ClassVar[bool] = False  # Whether `monotonic_cst` can apply to it.

    position: int
    name: Any

    @classmethod
    def recognise(cls, profile: Profile) -> Sequence[Column]:
        """Return unfitted encoders for a column of this kind, and none for another."""
        return []

    def take(self, table: Any) -> Any:
        """Return this column of a frame or a sparse matrix."""
        return column_at(table, self.position)

    def extract(self, column: Any) -> Any:
        """Return the training values in the form that `learn` and `duplicate_key` take."""
        return self.read(column)

    def duplicate_key(self, extracted: Any) -> np.ndarray | None:
        """Return what duplicate rows must agree on: floats if measured, integers if categorical."""
        return extracted

    def learn(self, extracted: Any, options: EncodingOptions) -> tuple[Self, Any]:
        """Return the fitted encoder, and what its `read` gives for the training rows."""
        return self, extracted

    @abstractmethod
    def read(self, column: Any) -> Any:
        """Return the parsed values of new rows."""

    def read_one(self, row: OneRow) -> Any:
        """Return `read` for one record. An override can save the time of building a Series."""
        return self.read(row.column(self.position))

    def read_quietly(self, column: Any) -> Any:
        """Return what `read` does, without its warnings."""
        return self.read(column)

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Describe the features that this encoder gives the network."""

    @abstractmethod
    def encode(self, values: Any) -> Iterable[Any]:
        """Return the values of each block, from those that `read` gave."""

    @property
    def is_used(self) -> bool:
        """Whether anything was learnt from this column."""
        return bool(self.blocks())

    def monotonic(self) -> Self:
        """Return this encoder with only its increasing feature and its missing indicator."""
        return self

    def groupings(self, index: int, values: Any, search: Search) -> list[Grouping]:
        """Return candidates for count and target encoding. `index` is this encoder's own."""
        return []

    def widened(self, column: Any) -> tuple[Self, str | None]:
        """Return this encoder extended to a `partial_fit` chunk, and why it falls short, if so."""
        return self, None

    def missing_or_unknown(self, values: Any) -> np.ndarray | None:
        """Return a mask of such rows for the drift check, or None to skip that check."""
        is_floats = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind == "f"
        return np.isnan(values) if is_floats else None

    def excess(self, values: Any) -> Any:
        """Return how far each value lies outside the training range, in widths of that range."""
        return 0.0

    def known_categories(self) -> list[str]:
        """Return the categories that `read` numbers from 1 on, if it reads categories."""
        return []

    def lines(self) -> list[tuple[float, float]] | None:
        """Return each feature's slope and intercept in the raw value, unless one is nonlinear."""
        return None

    def onnx_read(self, graph: Graph, source: Source) -> str:
        """Add `read` to the graph. The result has the shape (rows, 1)."""
        return source.numbers(graph, self.read)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        """Add `encode` to the graph, by tracing it. Override this unless it is plain arithmetic."""
        return [term.name for term in self.encode(Term(graph, values))]


def register_kinds(*kinds: type[Column]) -> None:
    """Offer raw columns to these kinds, before those registered earlier, and let them be saved."""
    KINDS[:0] = [stored(f"{kind.kind} column")(kind) for kind in kinds]


def recognise(profile: Profile) -> Sequence[Column]:
    """Return the encoders that the first kind to recognise a raw column makes for it."""
    return next(encoders for kind in KINDS if (encoders := kind.recognise(profile)))


def column_at(table: Any, position: int) -> pd.Series:
    """Return one column of a frame or a sparse matrix."""
    if isinstance(table, pd.DataFrame):
        return table[table.columns[position]]
    return pd.Series(table[:, [position]].toarray().ravel(), name=position)
