"""Neural networks as ordinary scikit-learn estimators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sktorch_tab._display import TrainingCurveDisplay
from sktorch_tab._pipeline import make_tabular_pipeline
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper

if TYPE_CHECKING:
    from sktorch_tab._image.estimators import ImageClassifier, ImageRegressor
    from sktorch_tab._io.files import load, save
    from sktorch_tab._io.onnx import to_onnx
    from sktorch_tab._sequence.estimators import SequenceClassifier, SequenceRegressor
    from sktorch_tab._tabular.embedder import TabularEmbedder
    from sktorch_tab._tabular.estimators import TabularClassifier, TabularRegressor

# These need torch, which takes seconds to import, so each loads when it is first used.
_LAZY = {
    "ImageClassifier": "_image.estimators",
    "ImageRegressor": "_image.estimators",
    "SequenceClassifier": "_sequence.estimators",
    "SequenceRegressor": "_sequence.estimators",
    "TabularClassifier": "_tabular.estimators",
    "TabularEmbedder": "_tabular.embedder",
    "TabularRegressor": "_tabular.estimators",
    "load": "_io.files",
    "save": "_io.files",
    "to_onnx": "_io.onnx",
}

__all__ = [
    "ColorNormalizer",
    "ImageClassifier",
    "ImageRegressor",
    "Log10Scaler",
    "RareLevelLumper",
    "SequenceClassifier",
    "SequenceRegressor",
    "TabularClassifier",
    "TabularEmbedder",
    "TabularRegressor",
    "TrainingCurveDisplay",
    "load",
    "make_tabular_pipeline",
    "save",
    "to_onnx",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in ("nn", "datasets"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "datasets", "nn"]
