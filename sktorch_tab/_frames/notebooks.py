"""How an estimator shows itself in a notebook."""

from typing import Any

from sklearn.base import BaseEstimator

# scikit-learn shows a tooltip only on a link, and the manual has no address to link to.
_NO_PAGE = "about:blank"


class EstimatorWithTooltips(BaseEstimator):
    """Its HTML repr describes each parameter and fitted attribute, from the class's docstring."""

    def _get_params_html(self, deep: bool = True, doc_link: str = "") -> Any:
        return super()._get_params_html(deep, doc_link or _NO_PAGE)

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        return super()._get_fitted_attr_html(doc_link or _NO_PAGE)
