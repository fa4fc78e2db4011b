"""Transformers for the branches of a `ColumnTransformer`."""

from sktorch_tab.preprocessing._color_normalizer import ColorNormalizer
from sktorch_tab.preprocessing._log10_scaler import Log10Scaler
from sktorch_tab.preprocessing._rare_level_lumper import RareLevelLumper

__all__ = ["ColorNormalizer", "Log10Scaler", "RareLevelLumper"]
