"""Transformers for the branches of a `ColumnTransformer`."""

from sktorch_tab.preprocessing._color_normalizer import ColorNormalizer
from sktorch_tab.preprocessing._log10_scaler import Log10Scaler

# Saved pipelines name these two here.
from sktorch_tab.preprocessing._pandas_frame import PandasFrame, prefix_transformed  # noqa: F401
from sktorch_tab.preprocessing._rare_level_lumper import RareLevelLumper

__all__ = ["ColorNormalizer", "Log10Scaler", "RareLevelLumper"]
