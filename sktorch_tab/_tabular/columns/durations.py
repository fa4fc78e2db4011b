"""Columns of time spans and times of day."""

from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import Column
from sktorch_tab._tabular.columns.parsed_text import ParsedText
from sktorch_tab._tabular.columns.profile import MIN_PARSED_FRACTION, Profile
from sktorch_tab._tabular.columns.quantity import Seconds
from sktorch_tab._tabular.parsing.times import parse_span, span_style


@dataclass(frozen=True, kw_only=True)
class DurationColumn(Seconds):
    """Seconds. A time of day counts from midnight. `style` says if "1:30" is h:mm or m:ss."""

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
        counts = profile.present
        durations = cls(**profile.where, style=style)
        seconds = durations.parse(counts.index.to_series())
        unparsed = counts[np.isnan(seconds)]
        is_mixed = unparsed.sum() > (1 - MIN_PARSED_FRACTION) * counts.sum()
        if is_mixed and profile.is_constrained:
            return []
        if is_mixed or profile.needs_categories(seconds):
            texts = counts.index.tolist() if profile.has_few_values else []
            parsed = ParsedText(
                **profile.where, amount=durations, repeats=profile.has_few_values, spellings=texts
            )
            return [CategoricalColumn(**profile.where), parsed]
        if len(unparsed):
            profile.warn(f"durations, with {unparsed.index[0]!r:.60} and the like as missing")
        return [durations]

    def convert(self, values: list[Any]) -> pd.Index:
        return pd.to_timedelta([self._span(value) for value in values], errors="coerce")

    def _span(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value.strftime("%H:%M:%S.%f") if isinstance(value, time) else value
        span = parse_span(value, self.style)
        # If the column was not text in `fit`, text that is not understood here is left to pandas.
        return value if span is None and not self.style else span
