"""Generated data for examples and tests."""

from sktorch_tab.datasets._stars import STAR_TYPES, make_stars

__all__ = ["STAR_TYPES", "make_stars"]
