"""The description of a fitted model, which predictions, reports, files and graphs all read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.encoder import Encoder
from sktorch_tab._storage.records import stored
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.net import MemberNet


@stored("notes")
@dataclass(frozen=True, kw_only=True)
class Notes:
    """How a model came about. No prediction depends on this."""

    history: pd.DataFrame
    best_epoch: int
    device: str
    resolved: dict[str, Any]  # What each "auto" became.
    fixed: dict[str, str]  # The parameters that `partial_fit` cannot follow if they change.
    is_settled: bool  # Whether it started with `fit`, rather than as a stream.
    importances: np.ndarray | None = None


@dataclass(frozen=True)
class Model:
    """An encoder makes inputs of rows, a net outputs of those, and a head answers of those."""

    encoder: Encoder
    net: MemberNet
    head: Head
    notes: Notes
    average: Any = None  # The state of the weight average, for the next `partial_fit`.

    def outputs(self, rows: Any) -> np.ndarray:
        """Return the net's outputs for rows that were read, of shape (rows, outputs)."""
        return module_outputs(self.net.module_, self.encoder.encode(rows), self.notes.device)
