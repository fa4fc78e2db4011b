import re

import pytest
from helpers import classifier, two_classes
from sklearn.utils import estimator_html_repr

from sktorch_tab._io.files import OURS

TOOLTIP = re.compile(r'class="[\w-]*doc-description"[^>]*>\s*(\w+):')


@pytest.mark.parametrize("kind", [kind for kind in OURS.values() if isinstance(kind, type)])
def test_every_parameter_has_a_tooltip(kind):
    assert set(TOOLTIP.findall(estimator_html_repr(kind()))) == kind().get_params().keys()


def test_fitted_attributes_have_tooltips():
    model = classifier().fit(*two_classes(classifier))
    assert "n_features_in_" in TOOLTIP.findall(estimator_html_repr(model))
