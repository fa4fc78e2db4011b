"""What every path from a table's inputs to outputs must do."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from sktorch_tab.nn._members import ALL, MemberModule

# Some inputs of a path: the places of numbers and codes, numbers first, or a range of tokens.
Group = list[int] | range


class Path(MemberModule):
    """A first layer that is a sum over the inputs, and a function of that sum.

    Training, prediction and export run both halves. The reports run them too, and between the
    two they take out or exchange what single columns add.
    """

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """Return the sums, of shape (members, units, rows)."""
        raise NotImplementedError

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        """Return the outputs, of shape (members, outputs, rows)."""
        raise NotImplementedError

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        """Yield what each group of inputs adds to `first_layer`."""
        raise NotImplementedError

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        """Return `parts` times `slopes`, summed over the members and units: (groups, rows)."""
        credits = slopes.new_empty(len(groups), slopes.shape[2])
        for credit, part in zip(credits, self.parts(groups, **inputs), strict=True):
            credit.copy_((part * slopes).sum((0, 1)))
        return credits

    def token_sizes(self, members: slice = ALL) -> Tensor:
        """Return how strongly each token acts, up to a common factor."""
        raise NotImplementedError

    def level_vectors(self) -> dict[int, Tensor]:
        """Return the learnt vectors of each column of codes that has some: (codes, values)."""
        return {}

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        """Return the weights, (outputs, inputs), and the biases, if the outputs are linear."""
        return None

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        """Return the outputs of each of `members`, of shape (members, outputs, rows)."""
        return self.finish(self.first_layer(X, members=members, **inputs), members)

    def in_float64(self) -> MemberModule:
        """Return this module, whose weights follow the number format of its input."""
        return self
