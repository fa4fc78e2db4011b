"""Blocks: what columns hand to a network, and the one statement of their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from sktorch_tab._inputs.scales import Scale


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
