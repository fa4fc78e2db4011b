import numpy as np
from numpy.testing import assert_allclose

from sktorch_tab import ColorNormalizer
from sktorch_tab.datasets import make_stars


def test_stars_obey_physics():
    stars = make_stars(600, random_state=0)
    assert_allclose(stars["L"], stars["R"] ** 2 * (stars["Temperature"] / 5772) ** 4, rtol=0.5)
    assert_allclose(stars["A_M"], 4.83 - 2.5 * np.log10(stars["L"]), atol=0.01)
    assert stars["Type"].value_counts().tolist() == [100] * 6


def test_colors_are_untidy_and_repeatable():
    colors = make_stars(random_state=0)[["Color"]]
    assert (
        colors["Color"].nunique() > 2 * ColorNormalizer().fit_transform(colors)["Color"].nunique()
    )
    assert colors.equals(make_stars(random_state=0)[["Color"]])
