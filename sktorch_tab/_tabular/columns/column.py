"""Blocks: what columns hand to a network, and the one statement of their order.

What a kind of column must do, and the register of kinds.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.profile import Profile
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import OneRow
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored


@dataclass(frozen=True)
class NumberBlock:
    """One number for each row, which the network cuts into ramps at `knots`."""

    name: str
    columns: tuple[int, ...]
    knots: list[float] = field(default_factory=list)
    scale: Scale | None = None  # Still to be applied to the values.
    is_target_mean: bool = False


@dataclass(frozen=True)
class CodeBlock:
    """One code for each row: 0 for an unknown level, and from 1 on for those with these shares."""

    name: str
    columns: tuple[int, ...]
    shares: list[float]


@dataclass(frozen=True)
class TokenBlock:
    """A sparse matrix of weights, with the position of the raw column behind each token."""

    name: str
    columns: np.ndarray


Block = NumberBlock | CodeBlock | TokenBlock


class Layout:
    """The blocks of a table as a network counts them: numbers, then codes, then tokens."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.numbers = [block for block in blocks if isinstance(block, NumberBlock)]
        self.codes = [block for block in blocks if isinstance(block, CodeBlock)]
        self.tokens = [block for block in blocks if isinstance(block, TokenBlock)]

    @property
    def dense(self) -> list[NumberBlock | CodeBlock]:
        """The blocks that are one input each, by the number that the network knows them by."""
        return [*self.numbers, *self.codes]

    @property
    def token_ranges(self) -> list[range]:
        """The tokens of each block of tokens."""
        ends = list(accumulate(len(block.columns) for block in self.tokens))
        return [range(end - len(b.columns), end) for b, end in zip(self.tokens, ends, strict=True)]

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of a network that describe its input."""
        return {
            "n_numbers": len(self.numbers),
            "cardinalities": [len(block.shares) + 1 for block in self.codes],
            "level_shares": [block.shares for block in self.codes],
            "n_tokens": sum(len(block.columns) for block in self.tokens),
        }

    def gate_groups(self) -> list[int]:
        """Return a group for each input, and one for all tokens. Those of a column share one."""
        groups: dict[tuple[int, ...] | None, int] = {}
        sources = [*(block.columns for block in self.dense), *[None] * bool(self.tokens)]
        return [groups.setdefault(source, len(groups)) for source in sources]


KINDS: list[type[Column]] = []


@dataclass(frozen=True)
class EncodingOptions:
    """What a column may know of the training rows, besides its own values."""

    weights: np.ndarray | None
    distinct: np.ndarray  # The rows that are no copies of earlier ones.
    encoding: str  # "ramps", "standard" or "none".
    n_bins: int
    embeds_all: bool  # Whether levels get vectors however many they are.
    forecasts: bool  # Whether the rows to come are later ones.


@dataclass(frozen=True, kw_only=True)
class Column(ABC):
    """One reading of a raw column. A raw column may have several, and the first names its kind.

    `recognise` makes it, `survey` and `learn` complete it, and `read` and `encode` then turn new
    rows into the values of its `blocks`. Its fields are what a saved model holds of it.
    """

    kind: ClassVar[str]
    onnx_form: ClassVar[str] = "number"
    has_order: ClassVar[bool] = False  # Whether it can be constrained.
    is_rank: ClassVar[bool] = False  # Whether it puts another reading's levels in order.

    position: int
    name: Any

    @classmethod
    def recognise(cls, profile: Profile) -> Sequence[Column]:
        """Return the readings of a column of this kind, and none for another."""
        return []

    def take(self, table: Any) -> Any:
        """Return this column of a frame or a sparse matrix."""
        return column_at(table, self.position)

    def survey(self, column: Any) -> Any:
        """Return the training rows' values, before anything is learnt."""
        return self.read(column)

    def identity(self, surveyed: Any) -> np.ndarray | None:
        """Return what tells rows apart: floats for a measurement, and integers for levels."""
        return surveyed

    def learn(self, surveyed: Any, options: EncodingOptions) -> tuple[Self, Any]:
        """Return the finished column, and what its `read` gives for the training rows."""
        return self, surveyed

    @abstractmethod
    def read(self, column: Any) -> Any:
        """Return the values of new rows."""

    def read_one(self, row: OneRow) -> Any:
        """Return what `read` does. A kind may do without a column where the value is plain."""
        return self.read(row.column(self.position))

    def read_quietly(self, column: Any) -> Any:
        """Return what `read` does, without its warnings."""
        return self.survey(column)

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Return what this column gives the network."""

    @abstractmethod
    def encode(self, values: Any) -> Iterable[Any]:
        """Return the values of each block."""

    @property
    def is_used(self) -> bool:
        """Whether anything was learnt from this column."""
        return bool(self.blocks())

    def in_order(self) -> Self:
        """Return this column with no block but one that rises with its values, and a gap flag."""
        return self

    def keys(self, reading: int, values: Any, search: Search) -> list[Grouping]:
        """Return the ways to group the rows that may be worth a count or a target mean."""
        return []

    def widened(self, column: Any) -> tuple[Self, str | None]:
        """Return this column with room for a later chunk, and what it still cannot learn of it."""
        return self, None

    def lost(self, values: Any) -> np.ndarray | None:
        """Return which rows are missing or unknown, or None if drift cannot be checked."""
        is_floats = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind == "f"
        return np.isnan(values) if is_floats else None

    def excess(self, values: Any) -> np.ndarray | float:
        """Return how far each value lies beyond the range in `fit`, in widths of that range."""
        return 0.0

    def onnx_excess(self, graph: Graph, values: str) -> str | float:
        """Return what `excess` gives."""
        return 0.0

    def known_levels(self) -> list[str]:
        """Return the levels that `read` numbers from 1 on, if it does."""
        return []

    def lines(self) -> list[tuple[float, float]] | None:
        """Return each block as a factor and an offset on a present value, if it is linear."""
        return None

    def onnx_read(self, graph: Graph, source: Source) -> str:
        """Return what `read` gives, of shape (rows, 1)."""
        return source.numbers(graph, self.read)

    @abstractmethod
    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        """Return what `encode` gives, each of shape (rows, 1)."""


def register_kinds(*kinds: type[Column]) -> None:
    """Offer raw columns to these kinds, before those registered earlier, and let them be saved."""
    KINDS[:0] = [stored(f"{kind.kind} column")(kind) for kind in kinds]


def recognise(profile: Profile) -> Sequence[Column]:
    """Return the readings of a raw column, with a warning wherever they are a guess."""
    return next(readings for kind in KINDS if (readings := kind.recognise(profile)))


def column_at(table: Any, position: int) -> pd.Series:
    """Return one column of a frame or a sparse matrix."""
    if isinstance(table, pd.DataFrame):
        return table[table.columns[position]]
    return pd.Series(table[:, [position]].toarray().ravel(), name=position)
