"""Neural networks as ordinary scikit-learn estimators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sktorch_tab._pipeline import make_tabular_pipeline
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper

if TYPE_CHECKING:
    from sktorch_tab._estimators.tabular import TabularClassifier, TabularRegressor

# These need torch, which takes seconds to import, so each loads when it is first used.
_LAZY = {
    "TabularClassifier": "_estimators.tabular",
    "TabularRegressor": "_estimators.tabular",
}

__all__ = [
    "ColorNormalizer",
    "Log10Scaler",
    "RareLevelLumper",
    "TabularClassifier",
    "TabularRegressor",
    "make_tabular_pipeline",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in ("nn", "datasets"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "datasets", "nn"]
