"""Columns of time spans and times of day."""

from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._inputs.tables.column import Column
from sktorch_tab._inputs.tables.profiles import FEW, MIN_READABLE_SHARE, Profile
from sktorch_tab._inputs.tables.seconds import Seconds
from sktorch_tab._inputs.tables.written_spans import parse_span, span_style


@dataclass(frozen=True, kw_only=True)
class DurationColumn(Seconds):
    """Seconds. A time of day counts from midnight. In text, `style` says what "1:30" is."""

    kind = onnx_form = "duration"
    dtype_kind = "m"

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if profile.holds("m", (timedelta, np.timedelta64, time)):
            return [cls(**profile.where)]
        if not (style := span_style(profile.sample)):
            return []
        if np.mean([parse_span(text, style) is None for text in profile.sample]) > 0.5:
            return []
        counts = profile.written
        unread = counts[[parse_span(text, style) is None for text in counts.index]]
        if unread.sum() > (1 - MIN_READABLE_SHARE) * counts.sum():
            return []
        if len(unread):
            if len(counts) <= FEW:
                return []
            profile.warn(f"durations, with {unread.index[0]!r:.60} and the like as missing")
        return [cls(**profile.where, style=style)]

    def convert(self, values: list[Any]) -> pd.Index:
        return pd.to_timedelta([self._span(value) for value in values], errors="coerce")

    def _span(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value.strftime("%H:%M:%S.%f") if isinstance(value, time) else value
        span = parse_span(value, self.style)
        # Where fit saw no text, pandas' own spellings are taken too.
        return value if span is None and not self.style else span
