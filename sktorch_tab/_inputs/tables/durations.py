"""Columns of time spans and times of day."""

from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._inputs.tables.column import Column
from sktorch_tab._inputs.tables.profiles import Profile
from sktorch_tab._inputs.tables.seconds import Seconds


@dataclass(frozen=True, kw_only=True)
class DurationColumn(Seconds):
    """Seconds. A time of day counts from midnight."""

    kind = onnx_form = "duration"
    dtype_kind = "m"

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        is_own = profile.holds("m", (timedelta, np.timedelta64, time))
        return [cls(**profile.where)] if is_own else []

    def convert(self, values: list[Any]) -> pd.Index:
        spans = [v.strftime("%H:%M:%S.%f") if isinstance(v, time) else v for v in values]
        return pd.to_timedelta(spans, errors="coerce")
